"""Data that leave a parameter open, or pin it down exactly, get a sound answer and a warning, or an error."""

import numpy as np
import pytest
import torch
from helpers import conjugate, estimates, fit_conjugate, simulate
from pyro.infer import Predictive

import pyro_regression as pr


@pytest.mark.parametrize("rows", [4, 200])
def test_aliased_columns_get_a_wide_posterior_and_a_warning(linear, rows):
    X, y = (values[:rows] for values in linear)
    X = np.column_stack([X, X[:, 0], np.ones(rows)])
    with pytest.warns(pr.RegressionWarning, match="'x0', 'x3', 'x4'"):
        fit = fit_conjugate(X, y, 1.0, 2.0)
    mean, covariance = conjugate(X, y, 1.0, 2.0)
    np.testing.assert_allclose(estimates(fit), mean, atol=1e-8)
    np.testing.assert_allclose(fit.draws.std(), np.sqrt(np.diag(covariance)), rtol=0.05)


@pytest.mark.parametrize("guide", ["auto", "delta"])
@pytest.mark.parametrize("truth", [[4, 1, 2, 3], [3e5, 0, 0, 0], [0, 0, 0, 0]])
def test_perfect_fit(linear, guide, truth):
    X, _ = linear
    with pytest.warns(pr.RegressionWarning, match="fits y exactly"):
        fit = pr.fit(X, truth[0] + X @ truth[1:], guide=guide, seed=0)
    np.testing.assert_allclose(estimates(fit), truth, atol=1e-8)
    assert 0 < fit.draws.sigma.max() < 1e-10 * max(truth[0], 1)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("guide", ["auto", "delta"])
def test_separated_classes(linear, link, guide):
    X, _ = linear
    options = {"family": pr.families.Bernoulli(link=link), "guide": guide, "seed": 0}
    assert 3 < pr.fit(X, X[:, 0] > 5, **options).coef["x0"] < 50
    with pytest.raises(ValueError, match=r"separated.*'x0'"):
        pr.fit(X, X[:, 0] > 5, prior=pr.Flat(), **options)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_rare_dummy_without_events(rng, family):
    X, y, _ = simulate(family, rng, rows=2000)
    X, y[:4] = np.column_stack([X, np.arange(2000) < 4]), 0
    fit = pr.fit(X, y, family=family, seed=0)
    assert -5 < fit.coef["x2"] < -1
    torch.manual_seed(0)
    assert Predictive(fit.model, num_samples=50)(torch.tensor(X))["y"].isfinite().all()
    with pytest.raises(ValueError, match=r"separated.*'x2'"):
        pr.fit(X, y, family=family, prior=pr.Flat())


@pytest.mark.parametrize(("family", "inverse"), [("gamma", np.exp), ("beta", lambda eta: 1 / (1 + np.exp(-eta)))])
@pytest.mark.parametrize("slope", [0, 0.5])
def test_perfect_fit_under_a_link(linear, family, inverse, slope):
    x = linear[0][:, 2]
    with pytest.warns(pr.RegressionWarning, match="fits y exactly"):
        fit = pr.fit(x, inverse(0.3 + slope * x), family=family, seed=0)
    np.testing.assert_allclose(estimates(fit), [0.3, slope], atol=1e-4)


def test_weights_on_wide_data_are_named_as_the_cause_of_a_perfect_fit(rng):
    with pytest.warns(pr.RegressionWarning, match="weight above 1"):
        pr.fit(rng.standard_normal((8, 30)), rng.standard_normal(8), weights=3, guide="delta")


def test_flat_prior_on_an_open_ended_parameter_is_flagged(rng):
    X, y, _ = simulate("negative_binomial", rng, rows=1000)
    with pytest.warns(pr.RegressionWarning, match="improper"):
        pr.fit(X, y, family=pr.families.NegativeBinomial(shape=pr.Flat()), seed=0)
