"""Multilevel problems: small ones in the shapes that NUTS is used for, and large ones."""

import numpy as np
import pandas as pd
from scipy.special import expit

HALF_NORMAL = ["half_normal", 2]
PRIORS = {"prior": ["normal", 0, 2.5], "intercept_prior": ["normal", 0, 5], "group_sd": HALF_NORMAL, "lkj": 2.0}
FAMILIES = {"Gaussian": {"sigma": HALF_NORMAL}, "NegativeBinomial": {"shape": ["gamma", 2, 0.1]}}


def simulate(family, rows, levels, *, intercept=0.0, sd=1.0, slope_sd=0.0, crossed=0, parents=0):
    """g has `levels`. h has `crossed` levels at random or, as g's `parents`, holds equal shares of g's."""
    rng = np.random.default_rng(0)
    g, x = rng.permutation(rows) % levels, rng.standard_normal(rows)
    h = rng.integers(crossed, size=rows) if crossed else g % max(parents, 1)
    first, second = rng.standard_normal((2, levels))
    eta = intercept + sd * first[g] + (0.5 + slope_sd * (0.3 * first + 0.95 * second)[g]) * x
    eta += rng.normal(0, 0.5, h.max() + 1)[h] if h.any() else 0
    y = {
        "Gaussian": lambda: rng.normal(eta),
        "Bernoulli": lambda: rng.binomial(1, expit(eta)),
        "Poisson": lambda: rng.poisson(np.exp(eta)),
        "NegativeBinomial": lambda: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
    }[family]()
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})


def case(terms, family, *sizes, **options):
    specification = {"formula": f"y ~ x + {terms}", "family": [family, FAMILIES.get(family, {})], "options": {}}
    return PRIORS | specification | {"frame": lambda: simulate(family, *sizes, **options)}


SMALL = {
    "gaussian slopes, 400 rows": case("(x|g)", "Gaussian", 400, 25, slope_sd=0.4),
    "gaussian crossed, 3,000 rows": case("(1|g) + (1|h)", "Gaussian", 3000, 200, crossed=12),
    "bernoulli slopes, 1,000 rows": case("(x|g)", "Bernoulli", 1000, 40, slope_sd=0.5),
    "bernoulli, sd 3, 2,500 rows": case("(1|g)", "Bernoulli", 2500, 500, intercept=-2, sd=3),
    "poisson nested, 800 rows": case("(1|g) + (1|h)", "Poisson", 800, 160, sd=0.6, parents=20),
    "negative binomial, 600 rows": case("(1|g)", "NegativeBinomial", 600, 60),
}

# Each with the R package that it is timed beside, if any.
LARGE = {
    "gaussian slopes, 100,000 rows": (case("(x|g)", "Gaussian", 10**5, 10**4, slope_sd=0.5), "lme4"),
    "gaussian slopes, 1,000,000 rows": (case("(x|g)", "Gaussian", 10**6, 10**5, slope_sd=0.5), "lme4"),
    "gaussian nested, 100,000 rows": (case("(1|g) + (1|h)", "Gaussian", 10**5, 10**4, parents=10**3), "lme4"),
    "gaussian nested, 1,000,000 rows": (case("(1|g) + (1|h)", "Gaussian", 10**6, 10**5, parents=10**4), "lme4"),
    "bernoulli, 100,000 rows": (case("(1|g)", "Bernoulli", 10**5, 10**4, intercept=-0.5), "glmmTMB"),
    "bernoulli, 1,000,000 rows": (case("(1|g)", "Bernoulli", 10**6, 10**5, intercept=-0.5), None),
}
