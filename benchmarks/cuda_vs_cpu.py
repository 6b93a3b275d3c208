"""Time SVI on CUDA against the CPU, over sizes, guides and both kinds of step."""

import argparse
import itertools
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import torch

import pyro_regression as pr
from pyro_regression.guides import GUIDES

ADAM_STEPS = 200


def problem(rows, columns, family):
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(rows, columns, dtype=torch.float64, generator=generator)
    eta = X @ torch.linspace(-1, 1, columns, dtype=torch.float64) / columns**0.5
    y = (
        torch.normal(eta, 1, generator=generator)
        if family == "gaussian"
        else eta.sigmoid().bernoulli(generator=generator)
    )
    return X, y


def timed(X, y, family, kind, step, device):
    """The best of two runs after a warm-up, with the data already on the device, and the fit."""
    X, y = X.to(device), y.to(device)
    model, times = pr.make_model(X, y, family=family), []
    for _ in range(3):
        options = {}
        if step == "adam":
            optim = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.01 ** (1 / ADAM_STEPS)})
            options = {"optim": optim, "num_steps": ADAM_STEPS, "batch_size": 4096}
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        fit = pr.run_svi(model, pr.make_guide(model, kind), X, y, device=device, seed=0, progress=False, **options)
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:]), fit


def measure(sizes, families):
    for (rows, columns), family in itertools.product(sizes, families):
        X, y = problem(rows, columns, family)
        for step, kind in itertools.product(["natural", "adam"], GUIDES):
            record = {"family": family, "step": step, "guide": kind, "rows": rows, "columns": columns}
            record["cpu s"], on_cpu = timed(X, y, family, kind, step, "cpu")
            record["cuda s"] = record["difference"] = np.nan
            if torch.cuda.is_available():
                record["cuda s"], on_cuda = timed(X, y, family, kind, step, "cuda")
                record["difference"] = (on_cpu.coef - on_cuda.coef).abs().max()
            # Natural steps are deterministic. Adam draws other minibatches on each device.
            record["agree"] = record["difference"] < (1e-5 if step == "natural" else 0.1)
            yield record


def plot(table, path):
    panels = list(table.groupby(["family", "step"], sort=False))
    _, axes = plt.subplots(1, len(panels), figsize=(3.4 * len(panels), 3.6), sharey=True, layout="constrained")
    for ax, ((family, step), panel) in zip(axes, panels, strict=True):
        for colour, (kind, runs) in enumerate(panel.groupby("guide", sort=False)):
            for device, style in {"cpu": "o-", "cuda": "s--"}.items():
                if runs[f"{device} s"].notna().any():
                    size = runs["rows"] * runs["columns"]
                    ax.loglog(size, runs[f"{device} s"], style, color=f"C{colour}", label=f"{kind}, {device}")
        ax.set(title=f"{family}, {step} steps", xlabel="rows × columns")
    axes[0].set(ylabel="seconds")
    axes[0].legend(fontsize="small")
    plt.savefig(path, dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["1000x10", "100000x20", "1000000x50"], metavar="ROWSxCOLUMNS")
    parser.add_argument("--families", nargs="+", default=["gaussian", "bernoulli"], choices=["gaussian", "bernoulli"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pr.RegressionWarning)  # Adam is timed for a set number of steps, not to convergence

    table = pd.DataFrame(measure([tuple(map(int, size.split("x"))) for size in arguments.sizes], arguments.families))
    table["speed-up"] = table["cpu s"] / table["cuda s"]
    print(table.drop(columns="agree").to_string(index=False, na_rep="", float_format="{:.3g}".format))
    plot(table, "cuda_vs_cpu.png")
    if not torch.cuda.is_available():
        print(f"The CUDA columns are empty because torch {torch.__version__} sees no CUDA GPU here.")
    elif not table["agree"].all():
        raise SystemExit("The devices disagree:\n" + table[~table["agree"]].to_string())
    else:
        print(f"The answers agree. GPU: {torch.cuda.get_device_name()}")
