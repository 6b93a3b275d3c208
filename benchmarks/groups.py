"""Group effects and smooths beside NUTS, lme4, glmmTMB and mgcv. It needs Linux."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from group_problems import LARGE, SMALL
from measure import measured
from run import results, show

import pyro_regression as pr

WANTED_ESS = 2000
DISTRIBUTIONS = {"half_normal": dist.HalfNormal, "half_cauchy": dist.HalfCauchy, "gamma": dist.Gamma}
CURVES = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 2 * np.exp(-((x - 0.4) ** 2) / 0.03),
    "saturating": lambda x: 2 * x / (x + 0.15),
    "line": lambda x: x,
}
CURVE_ROWS, CURVE_NOISE, CURVE_DATA_SETS, FOLDS = 200, 0.5, 25, 10


def built(spec):
    """A prior from a list such as ["half_normal", 2]. A number stays a number."""
    if not isinstance(spec, list):
        return spec
    kind, *arguments = spec
    return pr.Normal(*arguments) if kind == "normal" else DISTRIBUTIONS[kind](*map(float, arguments))


def our_fit(case, frame):
    name, parameters = case["family"]
    family = getattr(pr.families, name)(**{key: built(spec) for key, spec in parameters.items()})
    priors = {key: built(case[key]) for key in ("prior", "intercept_prior")}
    priors["group_prior"] = pr.Group(sd=built(case["group_sd"]), lkj=case["lkj"])
    return pr.fit(case["formula"], frame, family=family, seed=0, progress=False, **priors, **case["options"])


def as_arrays(case, fit):
    """For group_samplers.py. The weights of a Gaussian case are precisions, which gives the same posterior."""
    block, model = fit.rows.block(torch.device("cpu")), fit.model
    X, groupings = block.X.numpy()[:, : len(model.features)], [term.grouping for term in model.layout.groups]
    return {key: case[key] for key in ("family", "prior", "intercept_prior", "group_sd", "lkj")} | {
        "X": X - X.mean(0),
        "means": X.mean(0),
        "y": block.y.numpy(),
        "trials": None if block.trials is None else block.trials.long().numpy(),
        "noise": 1.0 if block.weights is None else block.weights.rsqrt().numpy(),
        "groups": [(each.codes(block.X).numpy(), each.design(block.X).numpy()) for each in groupings],
    }


def least_ess(draws):
    """Of (chain, draw, parameter)."""
    return min(float(az.ess(x)) for x in np.moveaxis(np.asarray(draws), 2, 0))


def posteriors(options, scratch):
    """A peer's time is its second fit's, with the draws scaled to the wanted effective sample size. Ours only grows."""
    cases = SMALL
    if options.cases:
        cases = {
            name: case for name, case in json.loads(options.cases.read_text()).items() if case["group"] == "groups"
        }
    rows = []
    for name, case in cases.items():
        frame = case["frame"]() if "frame" in case else pd.read_csv(options.cases.parent / "data" / case["data"])
        fit, times, _ = measured(partial(our_fit, case, frame))
        ess = least_ess(fit.draws.to_numpy().reshape(fit.to_arviz().posterior.sizes["chain"], -1, fit.draws.shape[1]))
        row = {"problem": name, "method": fit.diagnostics.method, "seconds": times[-1] * max(WANTED_ESS / ess, 1)}
        (scratch / "case").write_bytes(pickle.dumps(as_arrays(case, fit)))
        for tool in ("numpyro_nuts", "nutpie"):
            found = results(options.nutpie, "group_samplers.py", tool, scratch / "case")
            if isinstance(found, str):
                sys.exit(f"{tool}: {found}")
            row[tool] = found[0]["seconds"] + found[0]["of_draws"] * (WANTED_ESS / least_ess(found[0]["draws"]) - 1)
        rows.append(row | {"ratio": min(row["numpyro_nuts"], row["nutpie"]) / row["seconds"]})
    table = pd.DataFrame(rows)
    show(table)
    print(f"Least {table.ratio.min():.1f} times, geometric mean {np.exp(np.log(table.ratio).mean()):.1f} times.\n")


def from_r(options, package, formula, path):
    """The seconds, and the values."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    command = [options.rscript, Path(__file__).with_name("group_peers.R"), package, formula, path]
    output = subprocess.run(command, capture_output=True, text=True, env=environment, check=True).stdout
    seconds, *values = map(float, output.split())
    return seconds, np.array(values)


def sizes(options, scratch):
    problems = dict(LARGE)
    if options.insteval:
        formula, frame = "y ~ service + (1|s) + (1|d) + (1|dept)", partial(pd.read_csv, options.insteval)
        problems["InstEval"] = {"formula": formula, "family": ["Gaussian"], "frame": frame}, "lme4"
    rows = []
    for name, (case, peer) in problems.items():
        case["frame"]().to_csv(path := scratch / "rows.csv", index=False)
        (ours,) = results(sys.executable, "group_fits.py", case["formula"], case["family"][0].lower(), path)
        row = {"problem": name, "first s": ours["times"][0], "seconds": ours["times"][-1]}
        row |= {"predict s": ours["predict"], "MB": ours["peak"], "peer": peer}
        if peer:
            row["peer s"], estimates = from_r(options, peer, case["formula"], path)
            row["ratio"] = row["peer s"] / row["seconds"]
        if ours["reml"]:  # lme4 sorts the factors by size
            row["REML error"] = np.abs(np.sort(ours["reml"]) - np.sort(estimates)).max()
        rows.append(row)
    show(pd.DataFrame(rows))


def both_curves(options, scratch, frame, k):
    """Each tool's curve and its 90% band at all the rows, from those that are marked for training."""
    formula = f"y ~ s(x, k={k})"
    frame.to_csv(scratch / "rows.csv", index=False)
    mean, error = from_r(options, "mgcv", formula, scratch / "rows.csv")[1].reshape(2, -1)
    fit = pr.fit(formula, frame[frame.train == 1], seed=0, progress=False)
    ours = fit.predict(frame), *fit.predict_interval(frame, kind="mean").to_numpy().T
    return {"ours": ours, "mgcv": (mean, mean - 1.645 * error, mean + 1.645 * error)}


def smooths(options, scratch):
    """The root mean squared error of a simulated curve, or of the held-out rows of mcycle."""
    rng, scores = np.random.default_rng(0), []
    for name, curve in CURVES.items():
        for _ in range(CURVE_DATA_SETS):
            x = rng.random(CURVE_ROWS)
            frame = pd.DataFrame({"x": x, "y": rng.normal(curve(x), CURVE_NOISE), "train": 1})
            for tool, (mean, lower, upper) in both_curves(options, scratch, frame, 10).items():
                scores.append(
                    [name, tool, np.mean((mean - curve(x)) ** 2), np.mean((lower < curve(x)) & (curve(x) < upper))]
                )
    if options.mcycle:
        frame = pd.read_csv(options.mcycle).rename(columns={"times": "x", "accel": "y"})
        for is_held_out in rng.permutation(len(frame)) % FOLDS == np.arange(FOLDS)[:, None]:
            for tool, (mean, *_) in both_curves(options, scratch, frame.assign(train=1 - is_held_out), 20).items():
                scores.append(["mcycle", tool, np.mean((mean - frame.y)[is_held_out] ** 2), np.nan])
    table = pd.DataFrame(scores, columns=["problem", "tool", "error", "coverage"])
    table = table.groupby(["problem", "tool"], sort=False).mean().eval("error = error**0.5")
    print(table.to_string(na_rep="", formatters={"error": "{:.4g}".format, "coverage": "{:.1%}".format}))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (posteriors, sizes, smooths)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of {', '.join(parts)}")
    parser.add_argument("--nutpie", default=sys.executable, help="a Python with numpyro, pymc and nutpie")
    parser.add_argument("--rscript", default="Rscript", help="of an R with lme4, glmmTMB and mgcv")
    parser.add_argument("--cases", type=Path, help="JSON of other cases like group_problems.py's, with CSVs in data/")
    parser.add_argument("--insteval", help="a CSV of lme4's InstEval")
    parser.add_argument("--mcycle", help="a CSV of MASS's mcycle")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options, Path(scratch))
