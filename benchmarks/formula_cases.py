"""Time the posterior of a formula beside two NUTS samplers. A case is a dict, as in group_problems.py."""

import argparse
import json
import pickle
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from measure import measured
from run import results, show

import pyro_regression as pr

WANTED_ESS = 2000
DISTRIBUTIONS = {"half_normal": dist.HalfNormal, "half_cauchy": dist.HalfCauchy, "gamma": dist.Gamma, "beta": dist.Beta}
PEERS = ("numpyro_nuts", "nutpie")


def cases_of(path, group):
    """From a JSON file of cases, whose CSVs are in data/ beside it."""
    cases = {name: case for name, case in json.loads(path.read_text()).items() if case["group"] == group}
    return {
        name: case | {"frame": partial(pd.read_csv, path.parent / "data" / case["data"])}
        for name, case in cases.items()
    }


def built(spec):
    """A prior from a list such as ["half_normal", 2], or a family from ["Poisson", {}]. Anything else stays."""
    if not isinstance(spec, list):
        return spec
    kind, *arguments = spec
    if kind[0].isupper():
        return getattr(pr.families, kind)(**{key: built(each) for key, each in arguments[0].items()})
    if kind == "horseshoe":
        return pr.Horseshoe(*map(built, arguments))
    return pr.Normal(*arguments) if kind == "normal" else DISTRIBUTIONS[kind](*map(float, arguments))


def our_fit(case, frame):
    options = {key: built(case[key]) for key in ("family", "prior", "intercept_prior")}
    if "|" in case["formula"]:
        options["group_prior"] = pr.Group(sd=built(case["group_sd"]), lkj=case["lkj"])
    return pr.fit(case["formula"], frame, seed=0, progress=False, **options, **case["options"])


def as_arrays(case, fit):
    """For formula_samplers.py. The weights of a Gaussian case are precisions, which gives the same posterior."""
    block, model = fit.rows.block(torch.device("cpu")), fit.model
    designs = [predictor.take(block.X).numpy() for predictor in model.layout.predictors]
    family, parameters = case["family"]
    base, of_base = parameters.get("base", (None, {}))
    parameters = {name: spec for name, spec in (parameters | of_base).items() if name != "base"}
    return {key: case.get(key) for key in ("prior", "intercept_prior", "group_sd", "lkj")} | {
        "family": family,
        "base": base,
        "parameters": {name: spec for name, spec in parameters.items() if not isinstance(spec, str)},
        "cutpoints": len(model.family.cutpoint_labels),
        "designs": [(X - X.mean(0), X.mean(0)) for X in designs],
        "y": np.unique(block.y, return_inverse=True)[1] if len(fit.classes) else block.y.numpy(),
        "trials": None if block.trials is None else block.trials.long().numpy(),
        "censored": None if block.censored is None else block.censored.numpy(),
        "weights": 1.0 if block.weights is None else block.weights.numpy(),
        "noise": 1.0 if block.weights is None else block.weights.rsqrt().numpy(),
        "groups": [(each.codes(block.X).numpy(), each.design(block.X).numpy()) for each in model.groupings],
    }


def least_ess(draws):
    """Of (chain, draw, parameter)."""
    return min(float(az.ess(x)) for x in np.moveaxis(np.asarray(draws), 2, 0))


def distance(fit, draws):
    """Between our means and a peer's, in sds. It shows that both fit one model. The peers' come in another order."""
    ours, theirs = fit.draws.to_numpy(), np.reshape(draws, (-1, fit.draws.shape[1]))
    gaps = np.abs(ours.mean(0)[:, None] - theirs.mean(0)) / ours.std(0)[:, None]
    return gaps.min(1).max()


def beside_nuts(cases, python, scratch, acceptances=(0.8,)):
    """A peer's time is its second fit's, with the draws scaled to the wanted effective sample size. Ours only grows.

    A peer is given each of the target `acceptances`, and the fastest counts.
    """
    rows = []
    for name, case in cases.items():
        fit, times, _ = measured(partial(our_fit, case, case["frame"]()))
        ess = least_ess(fit.draws.to_numpy().reshape(fit.to_arviz().posterior.sizes["chain"], -1, fit.draws.shape[1]))
        row = {"problem": name, "method": fit.diagnostics.method, "seconds": times[-1] * max(WANTED_ESS / ess, 1)}
        for tool, acceptance in product(PEERS, acceptances):
            (scratch / "case").write_bytes(pickle.dumps(as_arrays(case, fit) | {"acceptance": acceptance}))
            found = results(python, "formula_samplers.py", tool, scratch / "case")
            if isinstance(found, str):
                sys.exit(f"{tool}: {found}")
            seconds = found[0]["seconds"] + found[0]["of_draws"] * (WANTED_ESS / least_ess(found[0]["draws"]) - 1)
            row[tool] = min(seconds, row.get(tool, np.inf))
            row["distance"] = max(row.get("distance", 0), distance(fit, found[0]["draws"]))
        rows.append(row | {"ratio": min(row[tool] for tool in PEERS) / row["seconds"]})
    table = pd.DataFrame(rows)[["problem", "method", "seconds", *PEERS, "ratio", "distance"]]
    show(table)
    print(f"Least {table.ratio.min():.1f} times, geometric mean {np.exp(np.log(table.ratio).mean()):.1f} times.\n")


def run_parts(description, *functions):
    """Those that the command line names. Each takes its options and a scratch folder."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of {', '.join(parts)}")
    parser.add_argument("--nutpie", default=sys.executable, help="a Python with numpyro, pymc and nutpie")
    parser.add_argument("--cases", type=Path, help="JSON of other cases like this file's, with CSVs in data/")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options, Path(scratch))
