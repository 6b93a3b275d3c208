"""Simulation-based calibration: on data drawn from the priors, 90% intervals must hold the truth 90% of the time.

The data come from NumPy, not from the model under test.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import pyro.distributions as dist
from scipy.special import expit

import pyro_regression as pr
from pyro_regression.families import FAMILIES

ROWS, COLUMNS, PRIOR_SD = 30, 3, 0.7
LEVELS, ROWS_PER_LEVEL, GROUP_SD, LKJ = 8, 10, 1.0, 2.0
# Each family parameter's prior is LogNormal(log of this median, 0.4).
MEDIANS = {
    "gaussian": {"sigma": 1},
    "student_t": {"sigma": 1, "df": 4},
    "negative_binomial": {"shape": 2},
    "gamma": {"shape": 3},
    "beta": {"precision": 30},
}


def respond(family, rng, eta, trials, sigma=None, df=None, shape=None, precision=None):
    match family:
        case "gaussian":
            return rng.normal(eta, sigma)
        case "student_t":
            return eta + sigma * rng.standard_t(df, len(eta))
        case "bernoulli" | "binomial":
            return rng.binomial(1 if trials is None else trials, expit(eta))
        case "poisson":
            return rng.poisson(np.exp(eta))
        case "negative_binomial":
            return rng.poisson(rng.gamma(shape, np.exp(eta) / shape))
        case "gamma":
            return rng.gamma(shape, np.exp(eta) / shape)
        case "beta":  # a draw can round to 0 or 1
            return rng.beta(precision * expit(eta), precision * expit(-eta)).clip(1e-300, 1 - 1e-16)


def priors(family, rng):
    """The family's parameters as drawn from their priors, and the arguments of `fit` that state all the priors."""
    log_medians = {name: float(np.log(median)) for name, median in MEDIANS.get(family, {}).items()}
    parameters = {name: rng.lognormal(mean, 0.4) for name, mean in log_medians.items()}
    return parameters, {
        "family": FAMILIES[family](**{name: dist.LogNormal(mean, 0.4) for name, mean in log_medians.items()}),
        "prior": pr.Normal(scale=PRIOR_SD),
        "intercept_prior": pr.Normal(scale=PRIOR_SD),
        "seed": int(rng.integers(2**31)),
        "progress": False,
    }


def covers(summary, truth):
    return ((summary["lower"] <= truth) & (truth <= summary["upper"])).to_numpy()


def route(fit):
    return {"corrected": fit.diagnostics.method == "hmc", "warned": not fit.diagnostics.converged}


def one_data_set(family, rng):
    X, coef = rng.standard_normal((ROWS, COLUMNS)), rng.normal(0, PRIOR_SD, COLUMNS + 1)
    trials = rng.integers(1, 10, ROWS) if family == "binomial" else None
    parameters, options = priors(family, rng)
    fit = pr.fit(X, respond(family, rng, coef[0] + X @ coef[1:], trials, **parameters), trials=trials, **options)
    covered = covers(fit.summary(), [*coef, *parameters.values()])
    return {
        "coefficients": covered[1 : COLUMNS + 1].mean(),
        "intercept": covered[0],
        "family parameters": covered[COLUMNS + 1 :].mean() if parameters else np.nan,
    } | route(fit)


def one_multilevel_data_set(family, rng):
    g, x = np.arange(LEVELS * ROWS_PER_LEVEL) % LEVELS, rng.standard_normal(LEVELS * ROWS_PER_LEVEL)
    coef, sds = rng.normal(0, PRIOR_SD, 2), np.abs(rng.normal(0, GROUP_SD, 2))
    correlation = 2 * rng.beta(LKJ, LKJ) - 1
    effects = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], LEVELS) * sds
    trials = rng.integers(1, 10, len(g)) if family == "binomial" else None
    parameters, options = priors(family, rng)
    y = respond(family, rng, coef[0] + effects[g, 0] + (coef[1] + effects[g, 1]) * x, trials, **parameters)

    group_prior = pr.Group(sd=dist.HalfNormal(GROUP_SD), lkj=LKJ)
    fit = pr.fit("y ~ x + (x | g)", {"y": y, "x": x, "g": g}, group_prior=group_prior, trials=trials, **options)
    covered = covers(fit.summary(), [*coef, *sds, correlation, *parameters.values()])
    return {
        "coefficients": covered[:2].mean(),
        "sds": covered[2:4].mean(),
        "correlation": covered[4],
        "level effects": covers(fit.group_effects(), effects.ravel()).mean(),
        "family parameters": covered[5:].mean() if parameters else np.nan,
    } | route(fit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--data-sets", type=int, default=500)
    parser.add_argument("--groups", action="store_true", help="with a varying intercept and slope")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pr.ConvergenceWarning)  # counted in the table instead

    shares, simulate = {}, one_multilevel_data_set if arguments.groups else one_data_set
    for family in arguments.families:
        rng = np.random.default_rng(list(FAMILIES).index(family))
        shares[family] = pd.DataFrame(simulate(family, rng) for _ in range(arguments.data_sets)).mean()
    table = pd.DataFrame(shares).T
    print(table.to_string(na_rep="", float_format="{:.1%}".format))
    coverages = table.drop(columns=["corrected", "warned"]).stack().dropna()
    if not coverages.between(0.86, 0.94).all():
        raise SystemExit("Some coverage is outside 86–94%.")
