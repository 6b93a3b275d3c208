"""Time the posterior of a formula beside two NUTS samplers. A case is a dict, as in group_problems.py."""

import json
import pickle
from functools import partial
from itertools import product

import arviz as az
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from harness import results, show, show_lead
from measure import COMPILING_IS_NEGLIGIBLE, measured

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


def beside_nuts(cases, kind, options, scratch, acceptances=(0.8,)):
    """A peer's time is its second fit's, with the draws scaled to the wanted effective sample size. Ours only grows.

    A peer is given each of the target `acceptances`, and the fastest counts.
    """
    rows = []
    for name, case in cases.items():
        fit, times, _ = measured(partial(our_fit, case, case["frame"]()), patience=COMPILING_IS_NEGLIGIBLE)
        ess = least_ess(fit.draws.to_numpy().reshape(fit.to_arviz().posterior.sizes["chain"], -1, fit.draws.shape[1]))
        row = {"problem": name, "method": fit.diagnostics.method, "seconds": times[-1] * max(WANTED_ESS / ess, 1)}
        for tool, acceptance in product(PEERS, acceptances):
            (scratch / "case").write_bytes(pickle.dumps(as_arrays(case, fit) | {"acceptance": acceptance}))
            found = results(options.peers, "formula_samplers.py", tool, scratch / "case", limit=options.limit)
            if isinstance(found, str):
                print(f"{name}, {tool} at {acceptance}: {found}")
                continue
            seconds = found[0]["seconds"] + found[0]["of_draws"] * (WANTED_ESS / least_ess(found[0]["draws"]) - 1)
            row[tool] = min(seconds, row.get(tool, np.inf))
            row["distance"] = max(row.get("distance", 0), distance(fit, found[0]["draws"]))
        rows.append(row)
    table = pd.DataFrame(rows, columns=["problem", "method", "seconds", *PEERS, "distance"])
    nuts = table[list(PEERS)].min(axis=1)
    show(table.assign(ratio=nuts / table.seconds))
    show_lead(nuts / table.seconds)
    table.assign(nuts=nuts, kind=kind).to_csv(options.output / f"{kind} from {table.problem[0]}.csv")
