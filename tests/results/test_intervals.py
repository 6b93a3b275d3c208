"""Response intervals are the quantiles of the predictive mixture, far into its tails."""

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import pytest
from helpers import NUMERIC, scipy_distribution, simulate
from scipy import stats

import pyro_regression as pr


def mixture_cdf(fit, family, X, per_row):
    eta = fit.predict_draws(X, "linear", **per_row)
    parameters = {name: values.to_numpy()[:, None] for name, values in fit.draws.iloc[:, 3:].items()}
    components = scipy_distribution(family, eta, **parameters, **per_row)
    return lambda y: components.cdf(y).mean(0)


@pytest.mark.parametrize("family", NUMERIC)
@pytest.mark.parametrize("rows", [20, 3000])
def test_bounds_are_the_mixtures_quantiles(family, rows, rng):
    X, y, per_row = simulate(family, rng, rows)
    fit = pr.fit(X, y, family=family, seed=0, draws=500, guide="multivariate_normal", **per_row)
    new, per_row = np.r_[X[:10], [[-4, 3]]], {name: 30 * values[:11] for name, values in per_row.items()}
    cdf, is_discrete = mixture_cdf(fit, family, new, per_row), (y % 1 == 0).all()
    for tail in (0.25, 0.05, 0.0005):
        lower, upper = fit.predict_interval(new, 1 - 2 * tail, **per_row).to_numpy().T
        below, above = cdf(lower) / tail, (1 - cdf(upper)) / tail
        if is_discrete:
            assert (np.r_[below, (1 - cdf(upper - 1)) / tail] > 0.98).all()
            assert (np.r_[above, cdf(lower - 1) / tail] < 1.02).all()
        else:
            is_a_double = np.abs(lower) > 1e-300  # unlike a far row's Beta quantile, or a hurdle's zero
            np.testing.assert_allclose(np.r_[below[is_a_double], above], 1, atol=0.03)


@pytest.mark.parametrize("family", ["gaussian", "student_t", "binomial", "beta", "hurdle_gamma"])
def test_a_rows_bounds_are_the_same_in_any_company(family, rng):
    X, y, per_row = simulate(family, rng)
    fit = pr.fit(X, y, family=family, seed=0, draws=500, guide="multivariate_normal", **per_row)
    alone = fit.predict_interval(X[7], 0.999, **{name: values[7] for name, values in per_row.items()})
    np.testing.assert_allclose(alone, fit.predict_interval(prob=0.999)[7:8], rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_bounds_in_any_units_are_student_ts(rng, unit):
    y = unit * (1000 + rng.standard_normal(12))
    fit = pr.fit(np.empty((12, 0)), y, family=pr.families.Gaussian(sigma=pr.Flat()), prior=pr.Flat(), seed=0)
    expected = stats.t(10, y.mean(), y.std() * np.sqrt(13 / 10)).interval(0.99)
    np.testing.assert_allclose(fit.predict_interval(np.empty((1, 0)), 0.99).iloc[0], expected, atol=0.15 * unit)


@dataclass(frozen=True, kw_only=True)
class Waiting(pr.families.Family):
    """torch knows no distribution function for it."""

    link: str = "log"

    def distribution(self, eta):
        return dist.Geometric(logits=-eta)


def test_own_family_without_a_distribution_function_is_simulated_row_by_row(rng):
    x = rng.uniform(0, 1, 300)
    fit = pr.fit(x, rng.geometric(1 / (1 + np.exp(3 + x))) - 1, family=Waiting(), seed=0)
    upper = fit.predict_interval(x[:5], 0.999)["upper"].to_numpy()
    beyond = stats.geom(1 / (1 + fit.predict_draws(x[:5], "mean"))).sf(upper + 1).mean(0)
    np.testing.assert_allclose(beyond, 0.0005, rtol=0.25)
    assert fit.predict_interval(x[3:4], 0.999)["upper"].item() == upper[3]


def test_bounds_are_found_across_plateaus(rng):
    """Where the noise is tiny beside the doubt, the distribution function is a staircase with a step for each draw."""
    X, new = rng.standard_normal((10, 20)), rng.standard_normal((30, 20))
    fit = pr.fit(X, 1e6 * rng.standard_normal(10), family=pr.families.Gaussian(sigma=1), seed=0, draws=1000)
    below = fit.predict_draws(new, "mean")[..., None] < fit.predict_interval(new).to_numpy()
    np.testing.assert_allclose(below.mean(0), [[0.05, 0.95]] * 30, atol=0.003)


def test_bounds_on_huge_counts_are_those_of_the_mean(rng):
    x = rng.standard_normal(3000)
    fit = pr.fit(x, rng.poisson(np.exp(x)), family="poisson", seed=0)
    np.testing.assert_allclose(fit.predict_interval([25, 45]), fit.predict_interval([25, 45], kind="mean"), rtol=0.02)
