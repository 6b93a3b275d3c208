"""One contract for every family."""

import numpy as np
import pyro
import pytest
import torch
from helpers import FAMILIES, GUIDES, estimates, scipy_distribution, simulate
from scipy import special, stats

import pyro_regression as pr

pytestmark = [pytest.mark.parametrize("family", FAMILIES), pytest.mark.filterwarnings("ignore:This guide's intervals")]


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "logpmf") else distribution.logpdf(y)


def tensors(X, y, per_row):
    return (torch.tensor(X), torch.tensor(y)), {name: torch.tensor(values) for name, values in per_row.items()}


def test_model_and_mean_are_the_textbook_distribution(family, rng):
    X, y, per_row = simulate(family, rng)
    offset, weights = rng.normal(0, 0.1, len(y)), rng.integers(0, 3, len(y)).astype(float)
    fit = pr.fit(X, y, family=family, guide="delta", offset=offset, **per_row)
    parameters = fit.summary().estimate.iloc[3:].to_dict()
    expected = scipy_distribution(family, fit.intercept + X @ fit.coef + offset, **parameters, **per_row)
    np.testing.assert_allclose(fit.predict(X, offset=offset, **per_row), expected.mean())

    args, keywords = tensors(X, y, per_row | {"offset": offset, "weights": weights})
    replayed = pyro.poutine.replay(fit.model, pyro.poutine.trace(fit.guide).get_trace())
    trace = pyro.poutine.trace(replayed).get_trace(*args, **keywords)
    trace.compute_log_prob()
    assert trace.nodes["y"]["log_prob_sum"].item() == pytest.approx(weights @ log_density(expected, y))


@pytest.mark.parametrize("prior", [pr.Normal(), pr.Laplace(scale=0.3), pr.Flat(), pr.Laplace(scale="learn")], ids=str)
@pytest.mark.parametrize("guide", GUIDES)
def test_runner_minimises_pyros_own_loss(family, prior, guide, rng):
    X, y, per_row = simulate(family, rng, rows=80)
    per_row |= {"offset": rng.normal(0, 0.1, len(y)), "weights": rng.uniform(0.5, 2, len(y))}
    fit = pr.fit(X, y, family=family, prior=prior, guide=guide, seed=0, **per_row)
    args, keywords = tensors(X, y, per_row)
    pyro.set_rng_seed(0)
    elbo = pyro.infer.Trace_ELBO(num_particles=4000, vectorize_particles=True, max_plate_nesting=1)
    if guide == "delta":
        assert fit.losses[-1] == pytest.approx(pyro.infer.Trace_ELBO().loss(fit.model, fit.guide, *args, **keywords))
        return
    loss = elbo.differentiable_loss(fit.model, fit.guide, *args, **keywords)
    assert fit.losses[-1] == pytest.approx(loss.item(), abs=0.12)
    (slope,) = torch.autograd.grad(loss, fit.guide.loc)
    assert fit.guide.factor().transpose_times(slope).abs().max() < 0.15


@pytest.mark.usefixtures("common_noise")
def test_weights_are_repeated_rows(family, rng):
    X, y, per_row = simulate(family, rng)
    weights = rng.integers(0, 4, len(y))
    weighted = pr.fit(X, y, family=family, weights=weights, seed=0, guide="multivariate_normal", **per_row)
    repeated = {name: values.repeat(weights, axis=0) for name, values in (per_row | {"X": X, "y": y}).items()}
    expected = pr.fit(**repeated, family=family, seed=0, guide="multivariate_normal")
    np.testing.assert_allclose(weighted.draws, expected.draws, rtol=1e-7, atol=1e-8)


def test_posterior_matches_importance_sampling(family, rng):
    X, y, per_row = simulate(family, rng, rows=25, columns=1)
    fit = pr.fit(X, y, family=family, prior=pr.Normal(scale=2), intercept_prior=pr.Normal(scale=2), seed=0, **per_row)
    draws = fit.draws
    draws.iloc[:, 2:] = np.log(draws.iloc[:, 2:])
    proposal = stats.multivariate_t(draws.mean(), 2 * draws.cov(), df=4, seed=0)
    z = proposal.rvs(60_000)
    z = z[np.abs(z).max(1) < 15]
    parameters = {name: np.exp(z[:, [i]]) for i, name in enumerate(draws.columns[2:], 2)}
    priors = {"sigma": stats.expon(scale=y.std()), "df": stats.gamma(2, scale=10)}
    with np.errstate(all="ignore"):
        log_weights = log_density(
            scipy_distribution(family, z[:, :1] + z[:, 1:2] * X.T, **parameters, **per_row), y
        ).sum(1)
    log_weights += stats.norm(0, 2).logpdf(z[:, :2]).sum(1) + z[:, 2:].sum(1) - proposal.logpdf(z)
    for name, values in parameters.items():
        log_weights += priors.get(name, stats.lognorm(3, scale=np.exp(2))).logpdf(values[:, 0])
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf))
    mean = weights @ z
    sd = np.sqrt(weights @ (z - mean) ** 2)
    np.testing.assert_allclose((draws.mean() - mean) / sd, 0, atol=0.08)
    np.testing.assert_allclose(draws.std() / sd, 1, atol=0.08)


def test_units_do_not_matter(family, rng):
    X, y, per_row = simulate(family, rng)
    units = np.array([1e-6, 1e9])
    tidy, raw = (pr.fit(Z, y, family=family, guide="delta", **per_row) for Z in (X, X * units))
    np.testing.assert_allclose(estimates(raw) * np.r_[1, units], estimates(tidy), rtol=1e-7)
