"""What each of the two processes of test_distributed.py runs. It prints one JSON object."""

import json
import os
from unittest import mock

import numpy as np
import torch
from helpers import simulate

import pyro_regression as pr

CASES = {  # family, rows, columns, the rows of rank 0, options
    "uneven": ("negative_binomial", 500, 3, 7, {"guide": "delta"}),
    "empty": ("gaussian", 500, 3, 0, {"guide": "delta", "prior": pr.Laplace(scale=0.01)}),
    "wide": ("poisson", 10, 30, 4, {"guide": "delta", "prior": pr.Normal(scale=0.3)}),
    "corrected": ("gamma", 25, 2, 10, {}),
    "classes": ("categorical", 200, 2, 1, {"guide": "multivariate_normal"}),
    "tall": ("binomial", 130_000, 2, 129_999, {}),
}


def data(case):
    family, rows, columns, *_ = CASES[case]
    X, y, per_row = simulate(family, np.random.default_rng(0), rows, columns)
    return {"X": X, "y": y} | per_row | ({} if family == "categorical" else {"offset": X[:, 0] / 9})


class Breaks:
    """A source whose fourth pass calls `event`."""

    def __init__(self, X, y, event):
        self.block, self.event, self.passes = (X, y), event, 0

    def __iter__(self):
        self.passes += 1
        if self.passes == 4:
            self.event()
        yield self.block


def error_of(*data, **options):
    try:
        pr.fit(*data, family="poisson", distributed=True, **options)
    except (ValueError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


if __name__ == "__main__":
    rank, results = int(os.environ["RANK"]), {}
    for case, (family, _, _, cut, options) in CASES.items():
        own = {name: values[cut:] if rank else values[:cut] for name, values in data(case).items()}
        seed = None if case == "tall" and rank else rank
        results[case] = pr.fit(**own, family=family, distributed=True, seed=seed, **options).draws.to_numpy().tolist()

    X, y, _ = simulate("poisson", np.random.default_rng(rank))
    results["bad value"] = error_of(X, y - 9 * rank)
    results["bad argument"] = error_of(X, y, guide="map" if rank else "auto")
    results["other columns"] = error_of(X[:, rank:], y)
    results["other prior"] = error_of(X, y, prior=pr.Normal(scale=torch.full((2,), 1 + 1e-5 * rank)))
    with mock.patch(
        "pyro_regression.inference.placement.choose_device", return_value=torch.device(["cpu", "cuda"][rank])
    ):
        results["other device"] = error_of(X, y)
    results["failed pass"] = error_of(Breaks(X, y, lambda: 1 / (1 - rank)))
    if rank:
        print(json.dumps(results), flush=True)
    results["death"] = error_of(Breaks(X, y, lambda: rank and os._exit(0)))
    print(json.dumps(results), flush=True)
