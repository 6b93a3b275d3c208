"""Models with several learned scales."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import assert_matches
from scipy import special, stats

import pyro_regression as pr
from pyro_regression.priors import HalfStudentT

SIZES, SDS = [3, 6, 10, 4, 8], [1.0, 0.4, 0.15, 0.0, 0.7]


def blocks_of_columns(rng, rows, sizes, sds):
    """Correlated columns, a response, and each column's block."""
    block = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.standard_normal((rows, len(block))) + 0.7 * rng.standard_normal((rows, 1))
    return X, 1 + X @ rng.normal(0, np.array(sds)[block]) + rng.standard_normal(rows), block


def exact_moments(X, y, block, proposal):
    """Of sigma, the scales and the coefficients, by importance sampling of θ with the rest integrated out."""
    log_theta = proposal.rvs(7000)
    log_theta = log_theta[np.abs(log_theta).max(1) < 12]
    theta = np.exp(log_theta)
    contrasts = np.linalg.svd(np.ones((len(y), 1)))[0][:, 1:].T  # the flat intercept takes the mean
    X, y, variances = contrasts @ X, contrasts @ y, theta[:, 1:][:, block] ** 2
    covariance = (X * variances[:, None]) @ X.T + theta[:, :1, None] ** 2 * np.eye(len(y))
    solved = np.linalg.solve(covariance, np.column_stack([y, X[:, :5]]))
    log_weights = -(np.linalg.slogdet(covariance)[1] + solved[..., 0] @ y) / 2 - theta[:, 0]
    log_weights += log_theta.sum(1) - (theta[:, 1:] ** 2).sum(1) / 2 - proposal.logpdf(log_theta)
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 1000

    coef = variances[:, :5] * (solved[..., 0] @ X[:, :5])
    given_theta = variances[:, :5] - variances[:, :5] ** 2 * np.einsum("sij,ij->sj", solved[..., 1:], X[:, :5])
    values = np.column_stack([coef, theta])
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2 + np.r_[weights @ given_theta, np.zeros(theta.shape[1])])


@pytest.mark.parametrize(("rows", "sizes", "sds"), [(45, SIZES, SDS), (20, [60, 70], [0.3, 0.05])])
def test_posterior_against_the_marginal_likelihood(rng, rows, sizes, sds):
    X, y, block = blocks_of_columns(rng, rows, sizes, sds)
    scales = [dist.HalfNormal(1.0) for _ in sizes]
    prior = {f"x{column}": pr.Normal(scale=scales[each]) for column, each in enumerate(block)}
    family = pr.families.Gaussian(sigma=dist.Exponential(1.0))
    draws = pr.fit(X, y, family=family, prior=prior, intercept_prior=pr.Flat(), seed=0).draws
    theta = draws.iloc[:, 1 + len(block) :]
    proposal = stats.multivariate_t(np.log(theta).mean(), 1.1 * np.log(theta).cov(), df=5, seed=0)
    assert_matches(np.column_stack([draws.iloc[:, 1:6], theta]), *exact_moments(X, y, block, proposal), tolerance=0.1)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({name: rng.choice(list("abcdef"), 200) for name in ("g", "h / $", "k")})
    return frame.assign(x=rng.standard_normal(200), y=rng.normal(2.0 * (frame.g < "d")))


FORMULA = "y ~ x + g + `h / $` + k"


def test_each_term_has_its_own_scale_unless_it_shares_the_distribution(frame):
    def scales(prior):
        return [site for site in pr.make_model(FORMULA, frame, prior=prior).sites if site.startswith("prior_scale")]

    learn, shared = pr.Normal(scale="learn"), dist.HalfNormal(1.0)
    assert scales(learn) == scales({"g": learn}) == ["prior_scale"]
    assert scales({"g": learn, "k": learn}) == ["prior_scale[g]", "prior_scale[k]"]
    sharing = {"g": pr.Normal(scale=shared), "k": pr.Laplace(scale=shared)}
    assert scales(sharing) == ["prior_scale"]
    assert scales(sharing | {"x": pr.Normal(scale=dist.HalfNormal(1.0))}) == ["prior_scale[g, k]", "prior_scale[x]"]


def test_several_scales_in_pyro_arviz_and_a_file(frame, tmp_path):
    fit = pr.fit(FORMULA, frame, prior=dict.fromkeys(["g", "h / $"], pr.Normal(scale="learn")), seed=0, draws=400)
    assert fit.draws["prior_scale[g]"].median() > 2 * fit.draws["prior_scale[h / $]"].median()
    exported = fit.to_arviz().posterior["prior_scale"].sel(prior_scale_term="h / $")
    np.testing.assert_array_equal(exported.values.ravel(), fit.draws["prior_scale[h / $]"])
    fit.save(tmp_path / "fit.nc")
    assert str(pr.load(tmp_path / "fit.nc")) == str(fit)
    assert pr.prior_predictive(fit.model, frame[:2], draws=7).shape == (7, 2)

    X, y = torch.tensor(fit.model.formula.matrix(frame).to_numpy()), torch.tensor(frame.y.to_numpy())
    pyro.set_rng_seed(0)
    elbo = pyro.infer.Trace_ELBO(num_particles=4000, vectorize_particles=True, max_plate_nesting=1)
    assert elbo.loss(fit.model, fit.guide, X, y) == pytest.approx(fit.losses[-1], abs=0.15)


def test_half_student_t_is_scipys():
    values = np.array([0, 0.3, 40])
    half = HalfStudentT(dist.StudentT(*torch.tensor([4, 0, 2], dtype=torch.float64)))
    np.testing.assert_allclose(half.log_prob(torch.tensor(values)), stats.t(4, 0, 2).logpdf(values) + np.log(2))
