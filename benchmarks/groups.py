"""Group effects and smooths beside NUTS, lme4, glmmTMB, GPBoost and mgcv. It needs Linux."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from formula_cases import beside_nuts, cases_of
from group_problems import LARGE, SMALL
from harness import ENVIRONMENT, results, run_parts, show

import pyro_regression as pr

CURVES = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 2 * np.exp(-((x - 0.4) ** 2) / 0.03),
    "saturating": lambda x: 2 * x / (x + 0.15),
    "line": lambda x: x,
}
CURVE_ROWS, CURVE_NOISE, CURVE_DATA_SETS, FOLDS = 200, 0.5, 25, 10


def posteriors(options, scratch):
    beside_nuts(SMALL, "multilevel", options, scratch)
    if options.cases:
        beside_nuts(cases_of(options.cases, "groups"), "multilevel", options, scratch)


def from_r(options, package, formula, path):
    """The seconds, and the values."""
    command = [options.rscript, Path(__file__).with_name("group_peers.R"), package, formula, path]
    output = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True).stdout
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
        boosted = results(
            options.peers, "group_boost.py", case["formula"], case["family"][0].lower(), path, limit=options.limit
        )
        row["GPBoost s"] = boosted if isinstance(boosted, str) else boosted[0]["times"][0]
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
    run_parts(__doc__, posteriors, sizes, smooths)
