"""Posteriors against closed forms and quadrature."""

import numpy as np
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
from helpers import assert_matches, conjugate, estimates, fit_conjugate, grid_moments, simulate
from scipy import special, stats

import pyro_regression as pr
from pyro_regression.families import Gaussian


@pytest.mark.parametrize("shape", [(200, 3), (20, 20), (15, 60), (1, 2)])
@pytest.mark.filterwarnings("ignore:The columns")
def test_known_sigma_gives_the_conjugate_posterior(rng, shape):
    X, y = rng.standard_normal(shape) + 2, rng.standard_normal(shape[0])
    mean, covariance = conjugate(X, y, 0.5, 0.3)
    fit = fit_conjugate(X, y, 0.5, 0.3)
    assert fit.diagnostics.method == "guide"
    np.testing.assert_allclose(estimates(fit), mean, atol=1e-8)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (fit.draws.to_numpy() - mean).T)
    np.testing.assert_allclose(np.cov(whitened), np.eye(len(mean)), atol=0.09)


@pytest.mark.parametrize(("rows", "method"), [(12, "hmc"), (2000, "guide")])
def test_flat_priors_give_student_t_and_inverse_gamma(rng, rows, method):
    X, y, _ = simulate("gaussian", rng, rows)
    fit = pr.fit(X, y, family=Gaussian(sigma=pr.Flat()), prior=pr.Flat(), seed=0)
    peer, df = sm.OLS(y, sm.add_constant(X)).fit(), rows - 4
    assert fit.diagnostics.method == method
    standardised = (fit.draws.iloc[:, :3] - peer.params) / (peer.bse * np.sqrt((rows - 3) / df))
    for column in standardised:
        assert stats.kstest(standardised[column], stats.t(df).cdf).statistic < 0.035
    assert stats.kstest(peer.ssr / fit.draws.sigma**2, stats.chi2(df).cdf).statistic < 0.035


def test_laplace_prior_against_quadrature(rng):
    X = rng.standard_normal((20, 2)) @ [[1, 0.8], [0, 0.6]]
    y = X @ [0.6, 0] + rng.standard_normal(20)
    a, b = np.meshgrid(*2 * [np.linspace(-2, 2, 601)])
    log_density = -0.5 * ((y - a[..., None] * X[:, 0] - b[..., None] * X[:, 1]) ** 2).sum(-1) - (abs(a) + abs(b)) / 0.2
    fit = pr.fit(X, y, family=Gaussian(sigma=1.0), prior=pr.Laplace(scale=0.2), fit_intercept=False, seed=0)
    assert_matches(fit.draws, *np.transpose(grid_moments(log_density, a, b)))


def test_rare_level_without_events_is_corrected(rng):
    rare = np.arange(2000) < 4
    y = (rng.random(2000) < 0.4) & ~rare
    a, b = np.meshgrid(np.linspace(-0.8, 0, 201), np.linspace(-14, 6, 601))
    log_density = y.sum() * a - 1996 * np.logaddexp(0, a) - 4 * np.logaddexp(0, a + b) - 0.5 * (b / 2.5) ** 2
    fit = pr.fit(rare, y, family="bernoulli", intercept_prior=pr.Flat(), seed=0)
    assert fit.diagnostics.method == "hmc"
    assert_matches(fit.draws, *np.transpose(grid_moments(log_density, a, b)))


def test_bounded_intercept_prior_against_quadrature(rng):
    x = rng.standard_normal(50) + 3
    y = x - 0.2 + rng.standard_normal(50)
    a, b = np.meshgrid(np.linspace(0.002, 3.998, 1000), np.linspace(-0.5, 1.6, 300))
    log_density = -0.5 * ((y - a[..., None] - b[..., None] * x) ** 2).sum(-1) - 0.5 * (a / 10) ** 2
    fit = pr.fit(x, y, family=Gaussian(sigma=1.0), prior=pr.Flat(), intercept_prior=dist.HalfNormal(10.0), seed=0)
    assert_matches(fit.draws, *np.transpose(grid_moments(log_density, a, b)))


@pytest.mark.parametrize("shape", [(100, 8), (30, 25), (30, 400)])
def test_learned_normal_scale_against_quadrature(rng, shape):
    rows, columns = shape
    X = rng.standard_normal(shape) + rng.standard_normal((rows, 1))
    y = X[:, :5].sum(1) / 2 + rng.standard_normal(rows)
    left, values, right = np.linalg.svd(X - X.mean(0), full_matrices=False)
    rank = min(rows - 1, columns)
    values, right, projected = values[:rank], right[:rank], left[:, :rank].T @ y
    rest = max(np.sum((y - y.mean()) ** 2) - projected @ projected, 0)

    log_sigma, log_scale = np.meshgrid(np.linspace(-9, 2, 400), np.linspace(-9, 1.5, 400))
    sigma, scale = np.exp(log_sigma), np.exp(log_scale)
    variances = sigma[..., None] ** 2 + (scale[..., None] * values) ** 2
    log_density = -0.5 * (np.log(variances) + projected**2 / variances).sum(-1) - sigma - scale**2 / 2
    log_density += log_sigma + log_scale - (rows - 1 - rank) * log_sigma - (rank < rows - 1) * rest / sigma**2 / 2
    gain = scale[..., None] ** 2 * values / variances
    first = (gain * projected) @ right[:, 0]
    spread = scale**2 * (1 - (gain * values) @ right[:, 0] ** 2)
    *hyper, (mean, sd) = grid_moments(log_density, sigma, scale, first)

    family, prior = Gaussian(sigma=dist.Exponential(1.0)), pr.Normal(scale=dist.HalfNormal(1.0))
    draws = pr.fit(X, y, family=family, prior=prior, intercept_prior=pr.Flat(), seed=0).draws
    assert_matches(draws[["sigma", "prior_scale"]], *np.transpose(hyper))
    assert_matches(draws.x0, mean, np.sqrt(sd**2 + np.sum(special.softmax(log_density) * spread)))


@pytest.mark.parametrize("kind", [pr.Normal, pr.Laplace])
def test_wide_logistic_with_a_learned_scale_against_importance_sampling(rng, kind):
    X, y = rng.standard_normal((4, 14)), np.array([0, 1, 1, 0])
    scale = rng.lognormal(-0.5, 0.4, 400_000)
    coef = scale[:, None] * (rng.normal if kind is pr.Normal else rng.laplace)(size=(len(scale), 14))
    log_likelihood = -np.logaddexp(0, (1 - 2 * y) * (coef @ X.T)).sum(1)
    prior = kind(scale=dist.LogNormal(-0.5, 0.4))
    fit = pr.fit(X, y, family="bernoulli", prior=prior, fit_intercept=False, seed=0)
    assert_matches(fit.draws, *np.transpose(grid_moments(log_likelihood, *coef.T, scale)))


def test_tall_logistic_posterior_is_the_asymptotic_normal(rng):
    X, y, _ = simulate("bernoulli", rng, rows=130_000, columns=4)
    peer, fit = sm.Logit(y, sm.add_constant(X)).fit(disp=0), pr.fit(X, y, family="bernoulli", seed=0)
    assert fit.diagnostics.method == "guide"
    assert_matches(fit.draws, peer.params, peer.bse, tolerance=0.04)


def test_wide_fit_holds_no_square_matrix(rng):
    X, y = rng.standard_normal((5, 200_000)), rng.standard_normal(5)  # a square matrix would take 320 GB
    fit = fit_conjugate(X, y, 1.0, 0.01, draws=10)
    centred = X - X.mean(0)
    np.testing.assert_allclose(
        fit.coef, centred.T @ np.linalg.solve(centred @ centred.T + 1e4 * np.eye(5), y), atol=1e-10
    )


def test_counts_up_to_a_million(rng):
    x = rng.uniform(0, 1, 300)
    y = rng.poisson(np.exp(14 * x))
    peer, fit = (sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(), pr.fit(x, y, family="poisson", seed=0))
    np.testing.assert_allclose((estimates(fit) - peer.params) / peer.bse, 0, atol=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": pr.Normal(scale="learn"), "intercept_prior": dist.Uniform(20.0, 30.0)},
        {"prior": pr.Normal(scale=dist.Uniform(5.0, 9.0))},
        {"family": Gaussian(sigma=dist.Uniform(0.0, 0.5))},
    ],
)
def test_a_bounded_prior_that_excludes_the_first_guess_does_not_stall(linear, options):
    model = pr.make_model(*linear, **options)
    assert model.layout.origin.abs().max() < 5
    assert pr.run_svi(model, pr.make_guide(model, "delta"), *linear, num_steps=200).diagnostics.converged
