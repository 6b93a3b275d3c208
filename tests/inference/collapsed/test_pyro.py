"""A model with group effects is plain Pyro, and its guides are too."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import GUIDES, adam, assert_matches, make_grouped
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from scipy import stats

import pyro_regression as pr

FORMULA = "y ~ x + (x | g) + (1 | h)"


def tensors(model, frame):
    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    return torch.tensor(model.formula.matrix(frame).to_numpy()), torch.tensor(frame.y.to_numpy())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("guide", GUIDES)
def test_loss_is_that_of_trace_elbo(family, guide, rng):
    frame, _ = make_grouped(rng, family)
    fit = pr.fit(FORMULA, frame, family=family, guide=guide, seed=0)
    elbo = Trace_ELBO(num_particles=4000, vectorize_particles=True, max_plate_nesting=1)
    loss = elbo.loss(fit.model, fit.guide, *tensors(fit.model, frame))
    assert fit.losses[-1] == pytest.approx(loss, abs=1e-6 if guide == "delta" else 0.3)


def test_elbo_of_an_exact_guide_is_the_log_evidence(grouped):
    known = {"family": pr.families.Gaussian(sigma=0.8), "group_prior": pr.Group(sd=0.5), "prior": pr.Normal(scale=2.0)}
    fit = pr.fit("y ~ 0 + x + (1 | g)", grouped, guide="multivariate_normal", **known)
    g, x = grouped.g.to_numpy(), grouped.x.to_numpy()
    covariance = 0.64 * np.eye(len(x)) + 0.25 * (g[:, None] == g) + 4 * np.outer(x, x)
    loss = Trace_ELBO().loss(fit.model, fit.guide, *tensors(fit.model, grouped))
    assert -loss == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(grouped.y))


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_gives_the_guides_draws_under_a_plate_per_factor(grouped, parallel):
    fit = pr.fit(FORMULA, grouped, guide="multivariate_normal", seed=0)
    X, _ = tensors(fit.model, grouped)
    count = 4000 if parallel else 150
    samples = Predictive(fit.model, guide=fit.guide, num_samples=count, parallel=parallel)(X)
    expected = fit.group_effects("g")
    assert_matches(samples["effect[g]"].reshape(count, -1), expected["mean"], expected["sd"], 7 / count**0.5)
    assert samples["y"].reshape(count, -1).shape[1] == len(grouped)
    assert samples["corr[intercept,x|g]"].numel() == count
    (frame,) = pyro.poutine.trace(fit.model).get_trace(X).nodes["standard[g]"]["cond_indep_stack"]
    assert (frame.name, frame.size) == ("level[g]", 8)


def test_correlations_have_the_lkj_prior(grouped, rng):
    grouped[["z", "t"]] = rng.standard_normal((len(grouped), 2))
    model = pr.make_model("y ~ (x + z + t | g)", grouped, group_prior=pr.Group(sd=dist.HalfNormal(1.0), lkj=1.5))
    samples = Predictive(model, num_samples=20_000, parallel=True)(tensors(model, grouped)[0][:1])
    correlations = [values for name, values in samples.items() if name.startswith("corr[")]
    assert len(correlations) == 6
    np.testing.assert_allclose([each.var() for each in correlations], 1 / (2 * 1.5 + 4 - 1), rtol=0.04)


@pytest.mark.filterwarnings("ignore:This guide's intervals are too narrow")
def test_stock_svi_and_minibatches_reach_the_posterior(grouped):
    model = pr.make_model("y ~ x + (1 | g)", grouped)
    expected = pr.run_svi(model, pr.make_guide(model), grouped, seed=0).summary()
    guide, data = pr.make_guide(model), tensors(model, grouped)
    svi = SVI(model, guide, adam(200, 0.1), Trace_ELBO(num_particles=64, vectorize_particles=True, max_plate_nesting=1))
    for _ in range(200):
        svi.step(*data)
    samples = Predictive(model, guide=guide, num_samples=4000, parallel=True)(data[0])
    draws = torch.column_stack([samples[name].flatten() for name in ("intercept", "coef", "sd[intercept|g]", "sigma")])
    assert_matches(draws, expected["mean"], expected["sd"], tolerance=0.3)

    fit = pr.run_svi(model, pr.make_guide(model), grouped, optim=adam(200), num_steps=200, batch_size=60, seed=0)
    assert fit.diagnostics.converged
    assert fit.group_effects().shape == (8, 5)


def test_an_autoguide_gives_a_whole_fit(grouped):
    model = pr.make_model(FORMULA, grouped)
    with pytest.warns(pr.ConvergenceWarning):
        fit = pr.run_svi(model, pyro.infer.autoguide.AutoNormal(model), grouped, optim=adam(3), num_steps=3, draws=20)
    assert fit.draws.shape == (20, 7)
    assert fit.predict_draws(groups="new").shape == (20, len(grouped))


def test_nuts_agrees(rng):
    frame, _ = make_grouped(rng, "bernoulli", rows=40, levels=5)
    fit = pr.fit("y ~ (1 | g)", frame, family="bernoulli", group_prior=pr.Group(sd=dist.HalfNormal(1.0)), seed=0)
    mcmc = MCMC(NUTS(fit.model, max_tree_depth=3), num_samples=250, warmup_steps=60, disable_progbar=True)
    mcmc.run(*tensors(fit.model, frame))
    draws = torch.column_stack([mcmc.get_samples()[name] for name in fit.draws])
    assert_matches(draws, fit.draws.mean(), fit.draws.std(), tolerance=0.35)
