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


def one_data_set(family, rng):
    X, coef = rng.standard_normal((ROWS, COLUMNS)), rng.normal(0, PRIOR_SD, COLUMNS + 1)
    log_medians = {name: float(np.log(median)) for name, median in MEDIANS.get(family, {}).items()}
    parameters = {name: rng.lognormal(mean, 0.4) for name, mean in log_medians.items()}
    trials = rng.integers(1, 10, ROWS) if family == "binomial" else None
    y = respond(family, rng, coef[0] + X @ coef[1:], trials, **parameters)

    prior, seed = pr.Normal(scale=PRIOR_SD), int(rng.integers(2**31))
    family = FAMILIES[family](**{name: dist.LogNormal(mean, 0.4) for name, mean in log_medians.items()})
    fit = pr.fit(X, y, family=family, prior=prior, intercept_prior=prior, trials=trials, seed=seed, progress=False)
    summary, truth = fit.summary(prob=0.9), np.r_[coef, list(parameters.values())]
    covered = ((summary["lower"] <= truth) & (truth <= summary["upper"])).to_numpy()
    return {
        "coefficients": covered[1 : COLUMNS + 1].mean(),
        "intercept": covered[0],
        "family parameters": covered[COLUMNS + 1 :].mean() if parameters else np.nan,
        "corrected": fit.diagnostics.method == "hmc",
        "warned": not fit.diagnostics.converged,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--data-sets", type=int, default=500)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pr.ConvergenceWarning)  # counted in the table instead

    shares = {}
    for family in arguments.families:
        rng = np.random.default_rng(list(FAMILIES).index(family))
        shares[family] = pd.DataFrame(one_data_set(family, rng) for _ in range(arguments.data_sets)).mean()
    table = pd.DataFrame(shares).T
    print(table.to_string(na_rep="", float_format="{:.1%}".format))
    if not table["coefficients"].between(0.86, 0.94).all():
        raise SystemExit("The coefficients' coverage is outside 86–94%.")
