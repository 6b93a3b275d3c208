"""The Delta guide against least squares, scikit-learn and statsmodels."""

from fractions import Fraction

import numpy as np
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
import torch
from helpers import estimates, simulate
from scipy import optimize, special
from sklearn.linear_model import BayesianRidge, Lasso, Ridge
from statsmodels.othermod.betareg import BetaModel

import pyro_regression as pr
from pyro_regression.families import Bernoulli, Beta, Gaussian, NegativeBinomial

SHAPES = [(100, 5), (60, 59), (30, 200)]


def penalised(X, y, prior, family=None, **options):
    options = {"intercept_prior": pr.Flat()} | options
    return pr.fit(X, y, family=family or Gaussian(sigma=1.0), prior=prior, guide="delta", **options)


def correlated(rng, rows, columns):
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1)) + 3
    return X, X[:, :3] @ [2, -1, 0.5] + rng.standard_normal(rows)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_flat_prior_is_least_squares(linear, fit_intercept):
    X, y = linear
    fit = pr.fit(X, y, family=Gaussian(sigma=pr.Flat()), prior=pr.Flat(), guide="delta", fit_intercept=fit_intercept)
    peer = sm.OLS(y, sm.add_constant(X) if fit_intercept else X).fit()
    np.testing.assert_allclose(estimates(fit)[1 - fit_intercept :], peer.params, rtol=1e-10)
    assert fit.summary().estimate["sigma"] == pytest.approx(np.sqrt(peer.ssr / len(y)), rel=1e-6)


@pytest.mark.parametrize("copies", [1, 400], ids=["by QR", "by blocks"])
def test_ill_conditioned_polynomial_keeps_its_digits(copies):
    x = np.arange(30.0, 60.0)
    coef = [Fraction(1, 2**k) for k in range(7)]
    y = [float(sum(c * int(v) ** k for k, c in enumerate(coef))) for v in x]
    X = np.tile(x[:, None] ** np.arange(1, 7), (copies, 1))
    np.testing.assert_allclose(estimates(penalised(X, y * copies, pr.Flat()))[2:], np.array(coef[2:], float), rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", [1e-6, 4.0])
def test_normal_prior_is_ridge(rng, shape, alpha):
    X, y = correlated(rng, *shape)
    peer = Ridge(alpha=alpha, solver="svd").fit(X, y)
    found = estimates(penalised(X, y, pr.Normal(scale=alpha**-0.5)))
    np.testing.assert_allclose(found, np.r_[peer.intercept_, peer.coef_], atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", [0.01, 0.3, 100.0])
def test_laplace_prior_is_the_lasso_with_its_zeros(rng, shape, alpha):
    X, y = correlated(rng, *shape)
    weights = rng.integers(1, 4, len(y))
    peer = Lasso(alpha=alpha, tol=1e-14, max_iter=10**6).fit(X, y, sample_weight=weights)
    fit = penalised(X, y, pr.Laplace(scale=1 / (weights.sum() * alpha)), weights=weights)
    np.testing.assert_allclose(estimates(fit), np.r_[peer.intercept_, peer.coef_], atol=1e-7)
    np.testing.assert_array_equal(fit.coef == 0, peer.coef_ == 0)


def assert_lasso_optimal(X, residual, coef, penalty):
    slope = X.T @ residual
    assert abs(residual.sum()) < 1e-6
    assert np.all(np.abs(slope) <= penalty * (1 + 1e-6))
    np.testing.assert_allclose(slope[coef != 0], penalty * np.sign(coef[coef != 0]), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("seed", range(15))
def test_lasso_is_optimal_on_random_designs_with_copies(seed):
    rng = np.random.default_rng(seed)
    X, y = correlated(rng, rng.integers(5, 60), rng.integers(3, 80))
    X = np.column_stack([X, X[:, 0], -X[:, 1], X[:, 0] + X[:, 2]]) * 10 ** rng.uniform(-1, 1)
    penalty = 10 ** rng.uniform(-2, 1.5)
    fit = penalised(X, y, pr.Laplace(scale=1 / penalty))
    assert_lasso_optimal(X, y - fit.predict(X), fit.coef.to_numpy(), penalty)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("columns", [12, 200])
def test_penalised_glm_has_exact_zeros(rng, family, columns):
    X, y, _ = simulate(family, rng, rows=80)
    X = np.column_stack([X, rng.standard_normal((80, columns))])
    fit = penalised(X, y, pr.Laplace(scale=0.2), family)
    assert 0 < np.count_nonzero(fit.coef) < X.shape[1]
    assert_lasso_optimal(X, y - fit.predict(X), fit.coef.to_numpy(), 5.0)


def test_lasso_with_a_free_sigma_is_stationary(rng):
    X, y = correlated(rng, 100, 20)
    fit = penalised(X, y, pr.Laplace(scale=0.1), Gaussian(sigma=pr.Flat()))
    residual, sigma = y - fit.predict(X), fit.summary().estimate["sigma"]
    assert sigma == pytest.approx(np.sqrt(np.mean(residual**2)), rel=1e-6)
    assert_lasso_optimal(X, residual, fit.coef.to_numpy(), sigma**2 / 0.1)


def test_laplace_prior_on_the_intercept_and_off_zero(linear):
    X, y = linear
    loc = np.array([1.0, 0.0, 0.0])
    fit = penalised(
        X, y, pr.Laplace(loc=loc, scale=0.05), intercept_prior=dist.Laplace(0, torch.tensor(0.05, dtype=float))
    )
    peer = Lasso(alpha=20 / 200, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(sm.add_constant(X), y - X @ loc)
    np.testing.assert_allclose(estimates(fit), peer.coef_ + np.r_[0, loc], atol=1e-8)


def glm(family):
    return lambda y, X, **keywords: sm.GLM(y, X, family, **keywords).fit(tol=1e-13).params


LINKS = sm.families.links
PEERS = [
    ("bernoulli", "bernoulli", glm(sm.families.Binomial())),
    ("bernoulli", Bernoulli(link="probit"), glm(sm.families.Binomial(LINKS.Probit()))),
    ("bernoulli", Bernoulli(link="cloglog"), glm(sm.families.Binomial(LINKS.CLogLog()))),
    ("binomial", "binomial", glm(sm.families.Binomial())),
    ("poisson", "poisson", glm(sm.families.Poisson())),
    ("gamma", "gamma", glm(sm.families.Gamma(LINKS.Log()))),
]


@pytest.mark.parametrize(("name", "family", "peer"), PEERS)
def test_flat_prior_is_maximum_likelihood(rng, name, family, peer):
    X, y, per_row = simulate(name, rng)
    offset, weights = 0.3 * rng.standard_normal(len(y)), rng.integers(1, 4, len(y))
    fit = penalised(X, y, pr.Flat(), family, offset=offset, weights=weights, **per_row)
    response = np.column_stack([y, per_row["trials"] - y]) if per_row else y
    expected = peer(response, sm.add_constant(X), offset=offset, freq_weights=weights)
    np.testing.assert_allclose(estimates(fit), expected, atol=1e-6)


def test_dispersion_is_maximum_likelihood_too(rng):
    X, y, _ = simulate("negative_binomial", rng, rows=400)
    peer = sm.NegativeBinomial(y, sm.add_constant(X))
    *coef, alpha = peer.fit(peer.fit(disp=0).params, method="newton", tol=1e-12, disp=0).params
    found = penalised(X, y, pr.Flat(), NegativeBinomial(shape=pr.Flat())).summary().estimate
    np.testing.assert_allclose(found, [*coef, 1 / alpha], atol=1e-6)

    X, y, _ = simulate("beta", rng)
    peer = BetaModel(y, sm.add_constant(X))
    *coef, log_precision = peer.fit(peer.fit(disp=0).params, method="newton", tol=1e-12, disp=0).params
    found = penalised(X, y, pr.Flat(), Beta(precision=pr.Flat())).summary().estimate
    np.testing.assert_allclose(found, [*coef, np.exp(log_precision)], atol=1e-6)


def test_student_t_is_maximum_likelihood(rng):
    X, y, _ = simulate("student_t", rng, rows=400)

    def loss(x):
        sigma, df = x[3:]
        z = (y - x[0] - X @ x[1:3]) / sigma
        return np.mean(np.log(sigma * df**0.5) + special.betaln(0.5, df / 2) + (df + 1) / 2 * np.log1p(z * z / df))

    options = {"xatol": 1e-9, "fatol": 1e-16, "maxiter": 10**4, "maxfev": 10**4}
    expected = optimize.minimize(loss, [0, 0.5, -0.4, 0.7, 3], method="Nelder-Mead", options=options).x
    fit = penalised(X, y, pr.Flat(), pr.families.StudentT(sigma=pr.Flat(), df=pr.Flat()))
    np.testing.assert_allclose(fit.summary().estimate, expected, atol=2e-6)


def test_binomial_whose_optimum_is_exactly_even():
    fit = penalised([0, 0, 1, 1], [5, 5, 4, 6], pr.Flat(), "binomial", trials=10)
    np.testing.assert_allclose(estimates(fit), 0, atol=1e-9)


def test_tall_data_start_from_a_sample_and_reach_the_same_optimum(rng):
    X, y, _ = simulate("poisson", rng, rows=130_000)
    X = np.column_stack([X, np.arange(len(y)) < 5])
    expected = glm(sm.families.Poisson())(y, sm.add_constant(X))
    np.testing.assert_allclose(estimates(penalised(X, y, pr.Flat(), "poisson")), expected, atol=1e-7)
    np.testing.assert_allclose(estimates(penalised(X[:, :2], y, pr.Flat(), "poisson")), expected[:3], atol=1e-3)


@pytest.mark.parametrize("shape", [(300, 40), (60, 90)])
def test_learned_scale_is_near_the_marginal_likelihoods_choice(rng, shape):
    X = rng.standard_normal(shape)
    y = X @ rng.normal(0, 0.3, shape[1]) + 2 * rng.standard_normal(shape[0])
    peer = BayesianRidge(tol=1e-10, max_iter=10**4).fit(X, y)
    found = pr.fit(X, y, prior=pr.Normal(scale="learn"), guide="delta").summary().estimate
    assert found["prior_scale"] == pytest.approx(peer.lambda_**-0.5, rel=0.2)
    assert found["sigma"] == pytest.approx(peer.alpha_**-0.5, rel=0.2)


@pytest.mark.parametrize("prior", [None, pr.Normal(scale=0.2), pr.Laplace(scale="learn")])
def test_free_sigma_does_not_collapse_on_wide_data(rng, prior):
    X, y = correlated(rng, 30, 200)
    fit = pr.fit(X, y, prior=prior, guide="delta")
    assert 0.2 < fit.summary().estimate["sigma"] < y.std()
    assert fit.coef.abs().max() > 0.05
