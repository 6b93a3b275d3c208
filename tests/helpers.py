"""Independent answers, and the tolerances that a posterior must meet."""

import numpy as np
import pandas as pd
import pyro
from scipy import special, stats

import pyro_regression as pr

FAMILIES = ["gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma", "beta"]
NUMERIC = [name for name in pr.families.FAMILIES if name not in ("ordinal", "categorical")]
GUIDES = ["delta", "normal", "multivariate_normal"]


def simulate(family, rng, rows=150, columns=2):
    """X, y and the per-row keywords that the family needs."""
    X = rng.standard_normal((rows, columns)) + 1
    eta = 0.2 + X @ np.resize([0.5, -0.4], columns)
    return X, *respond(family, eta, rng)


def respond(family, eta, rng):
    """y, and the per-row keywords."""
    rows = len(eta)
    if family not in FAMILIES:
        return _respond_otherwise(family, eta, rng), {}
    p, mean, trials = special.expit(eta), np.exp(eta), rng.integers(1, 9, rows)
    y = {
        "gaussian": lambda: eta + 0.7 * rng.standard_normal(rows),
        "student_t": lambda: eta + 0.7 * rng.standard_t(3, rows),
        "bernoulli": lambda: rng.binomial(1, p),
        "binomial": lambda: rng.binomial(trials, p),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(1.5, 1.5 / (1.5 + mean)),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "beta": lambda: rng.beta(8 * p, 8 * (1 - p)),
    }[family]()
    return y.astype(float), {"trials": trials.astype(float)} if family == "binomial" else {}


def _respond_otherwise(family, eta, rng):
    if family == "ordinal":
        return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0.2, 1.4]) + 1.0
    if family == "categorical":
        return np.argmax(np.array([0 * eta, eta, 0.3 - eta]) + rng.gumbel(size=(3, len(eta))), axis=0) + 1.0
    return scipy_distribution(family, eta, sigma=0.7, shape=2.0, zero=0.3).ppf(rng.random(len(eta)))


class WithZeros:
    """A SciPy distribution with extra zeros or, as a hurdle, with its own zeros replaced."""

    def __init__(self, base, zero, is_hurdle):
        self.base, self.zero = base, zero
        self.lost = base.cdf(0) if is_hurdle else 0.0
        self.kept = (1 - zero) / (1 - self.lost)

    def mean(self):
        return self.kept * self.base.mean()

    def cdf(self, y):
        return np.where(y < 0, 0, self.zero + self.kept * (self.base.cdf(y) - self.lost))

    def ppf(self, level):
        return np.where(level < self.zero, 0, self.base.ppf(((level - self.zero) / self.kept + self.lost).clip(0, 1)))

    def logpdf(self, y):
        return np.where(y == 0, np.log(self.cdf(0)), np.log(self.kept) + log_density(self.base, y))


def log_density(distribution, y):
    is_discrete = hasattr(getattr(distribution, "dist", None), "logpmf")
    return distribution.logpmf(y) if is_discrete else distribution.logpdf(y)


def make_survey(rng):
    """A frame with numbers, levels, an exposure, a continuous response and a count."""
    frame = pd.DataFrame({name: rng.uniform(1, 3, 300) for name in ("x", "z", "t", "u", "exposure")})
    frame["g"], frame["flag"] = rng.choice(["a", "b", "c"], 300), rng.random(300) < 0.4
    eta = np.log(frame.x) + 0.5 * (frame.g == "b") * frame.z + np.sin(2 * frame.u) / 2
    return frame.assign(y=eta + 0.3 * rng.standard_normal(300), count=rng.poisson(frame.exposure * np.exp(eta)))


def make_grouped(rng, family="gaussian", rows=120, levels=8):
    """Ids 10, 20, … in g, whose intercepts and slopes vary, crossed with four letters in h. And the keywords."""
    g, h, x = np.arange(rows) % levels, rng.integers(4, size=rows), rng.normal(1, 1, rows)
    eta = 0.3 * x + rng.normal(0, 0.7, levels)[g] + rng.normal(0, 0.3, levels)[g] * x + rng.normal(0, 0.4, 4)[h]
    y, per_row = respond(family, eta, rng)
    return pd.DataFrame({"y": y, "x": x, "g": 10 * (g + 1), "h": np.array(list("abcd"))[h]}), per_row


def scipy_distribution(family, eta, sigma=None, df=None, shape=None, precision=None, trials=None, zero=None):
    if (base := family.removeprefix("zero_inflated_").removeprefix("hurdle_")) != family:
        return WithZeros(scipy_distribution(base, eta, sigma, shape=shape), zero, family.startswith("hurdle"))
    p, mean = special.expit(eta), np.exp(eta)
    return {
        "gaussian": lambda: stats.norm(eta, sigma),
        "student_t": lambda: stats.t(df, eta, sigma),
        "bernoulli": lambda: stats.bernoulli(p),
        "binomial": lambda: stats.binom(trials.astype(int), p),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(shape, shape / (shape + mean)),
        "gamma": lambda: stats.gamma(shape, scale=mean / shape),
        "beta": lambda: stats.beta(precision * p, precision * (1 - p)),
        "lognormal": lambda: stats.lognorm(sigma, scale=mean),
        "weibull": lambda: stats.weibull_min(shape, scale=mean / special.gamma(1 + 1 / shape)),
    }[family]()


def conjugate(X, y, sigma, scale):
    """Mean and covariance of (intercept, coef) under a flat intercept and a Normal prior."""
    design = np.column_stack([np.ones(len(X)), X])
    covariance = np.linalg.inv(design.T @ design / sigma**2 + np.diag([0] + [scale**-2] * X.shape[1]))
    return covariance @ design.T @ y / sigma**2, covariance


def fit_conjugate(X, y, sigma, scale, **options):
    family, prior = pr.families.Gaussian(sigma=sigma), pr.Normal(scale=scale)
    return pr.fit(X, y, family=family, prior=prior, intercept_prior=pr.Flat(), seed=0, **options)


def estimates(fit):
    return np.r_[fit.intercept, fit.coef]


def grid_moments(log_density, *values):
    """(mean, sd) of each of `values` under an unnormalised log density on an even grid."""
    weights = special.softmax(log_density)
    means = [np.sum(weights * x) for x in values]
    return [(m, np.sqrt(np.sum(weights * (x - m) ** 2))) for m, x in zip(means, values, strict=True)]


def assert_matches(draws, mean, sd, tolerance=0.08):
    draws = np.asarray(draws)
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(draws.std(0) / sd, 1, atol=tolerance)


def maximum_likelihood(*data, **options):
    return pr.fit(*data, prior=pr.Flat(), guide="delta", **options)


def adam(steps, decay=0.01):
    return pyro.optim.ClippedAdam({"lr": 0.05, "lrd": decay ** (1 / steps)})


def side_by_side(samples):
    return np.column_stack([samples[site].detach().reshape(len(samples[site]), -1) for site in ("intercept", "coef")])
