"""The model and guides as plain Pyro, and the runner's stochastic mode."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pytest
import torch
from helpers import GUIDES, assert_matches, conjugate, estimates, simulate
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal

import pyro_regression as pr


@pytest.fixture
def raw(rng):
    """Unscaled data, its model, and the exact posterior's mean and sd."""
    X = rng.standard_normal((100, 2)) * [1000, 0.01] + [2000, 0]
    y = 300 + X @ [0.02, 900] + 10 * rng.standard_normal(100)
    mean, covariance = conjugate(X, y, 10.0, 500.0)
    family = pr.families.Gaussian(sigma=10.0)
    model = pr.make_model(X, y, family=family, prior=pr.Normal(scale=500.0), intercept_prior=pr.Flat())
    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    return torch.tensor(X), torch.tensor(y), model, mean, np.sqrt(np.diag(covariance))


def adam(steps):
    return pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.01 ** (1 / steps)})


def side_by_side(samples):
    return np.column_stack([samples[site].detach().reshape(len(samples[site]), -1) for site in ("intercept", "coef")])


@pytest.mark.parametrize("kind", GUIDES)
def test_stock_svi_trains_every_guide_on_raw_data(raw, kind):
    X, y, model, mean, sd = raw
    guide = pr.make_guide(model, kind)
    svi = SVI(model, guide, adam(800), Trace_ELBO())
    for _ in range(800):
        svi.step(X, y)
    draws = side_by_side(Predictive(model, guide=guide, num_samples=2000, parallel=True)(X))
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.25)
    np.testing.assert_allclose(draws.std(0) / sd, kind != "delta", atol=0.2)


def test_stock_svi_trains_the_wide_guide(rng):
    X, y = torch.tensor(rng.standard_normal((4, 30))), torch.tensor(rng.standard_normal(4))
    model = pr.make_model(X, y, family=pr.families.Gaussian(sigma=0.5), prior=pr.Normal(scale=0.3))
    fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(2000), num_steps=2000, seed=0)
    best = pr.run_svi(model, pr.make_guide(model), X, y)
    elbo = Trace_ELBO(num_particles=2000, vectorize_particles=True, max_plate_nesting=1)
    assert elbo.loss(model, best.guide, X, y) == pytest.approx(best.losses[-1], abs=0.01)
    assert elbo.loss(model, fit.guide, X, y) == pytest.approx(best.losses[-1], abs=2)


def test_nuts_runs_on_the_model(rng):
    X, y, _ = simulate("gaussian", rng, rows=30)
    fit = pr.fit(X - 1, y, prior={"x0": pr.Flat(), "x1": pr.Laplace(scale=0.5)}, seed=0)
    pyro.set_rng_seed(0)
    mcmc = MCMC(NUTS(fit.model), num_samples=500, warmup_steps=150, disable_progbar=True)
    mcmc.run(torch.tensor(X - 1), torch.tensor(y))
    draws = np.column_stack([side_by_side(mcmc.get_samples()), mcmc.get_samples()["sigma"]])
    assert_matches(draws, fit.draws.mean().to_numpy(), fit.draws.std().to_numpy(), tolerance=0.2)


def test_sites_and_plates(linear):
    X, y = map(torch.tensor, linear)
    model = pr.make_model(X, y, prior=pr.Laplace(scale="learn"))
    trace = pyro.poutine.trace(model).get_trace(X, y[:, None])
    trace.compute_log_prob()
    assert {"intercept", "coef", "sigma", "prior_scale", "y"} <= set(trace.nodes)
    assert [plate.size for plate in trace.nodes["coef"]["cond_indep_stack"]] == [3]
    assert trace.nodes["y"]["log_prob"].shape == (200,)
    for parallel in (True, False):
        assert Predictive(model, num_samples=7, parallel=parallel)(X[:5].float())["y"].shape == (7, 5)
    assert "coef" in pyro.infer.inspect.get_model_relations(model, (X, y))["sample_sample"]["y"]
    with pytest.raises(ValueError, match="y must hold one value"):
        model(X, y[:7])


@pytest.mark.parametrize("batch_size", [None, 50])
def test_stochastic_run_reaches_the_posterior(raw, batch_size):
    X, y, model, mean, sd = raw
    fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(1000), num_steps=1000, batch_size=batch_size, seed=2)
    assert len(fit.losses) == 1000
    assert fit.diagnostics.converged
    assert_matches(fit.draws, mean, sd, tolerance=0.25 if batch_size is None else 0.4)


def test_scheduler_is_stepped(raw):
    X, y, model, *_ = raw
    optim = pyro.optim.ExponentialLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.1}, "gamma": 0.98})
    pr.run_svi(model, pr.make_guide(model, "delta"), X, y, optim=optim, num_steps=200)
    (scheduler,) = optim.optim_objs.values()
    assert scheduler.get_last_lr() == pytest.approx([0.1 * 0.98**200])


def test_model_refuses_a_forgotten_offset(linear):
    with pytest.raises(ValueError, match="need offset="):
        pr.make_model(*linear, offset=5)(linear[0])


def test_stochastic_run_that_stops_early_says_so(raw):
    X, y, model, *_ = raw
    with pytest.warns(pr.ConvergenceWarning, match="posterior sds from the optimum"):
        fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=pyro.optim.Adam({"lr": 1e-3}), num_steps=5)
    assert fit.diagnostics.converged is False


@pytest.mark.parametrize("autoguide", [AutoDelta, AutoMultivariateNormal])
def test_runner_trains_an_autoguide(rng, autoguide):
    X, y, _ = simulate("gaussian", rng)
    pyro.clear_param_store()
    model, expected = pr.make_model(X, y), pr.fit(X, y, seed=0)
    fit = pr.run_svi(model, autoguide(model), X, y, optim=adam(700), num_steps=700, draws=200, seed=0)
    np.testing.assert_allclose(estimates(fit), estimates(expected), atol=0.04)
    assert len(fit.draws) == (1 if autoguide is AutoDelta else 200)
    assert not list(pyro.get_param_store())


def test_guides_and_their_copies_share_nothing(raw):
    X, y, model, *_ = raw
    first = pr.make_guide(model, "delta")
    first(X)
    for other in (pr.make_guide(model, "delta"), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        SVI(model, other, adam(10), Trace_ELBO()).step(X, y)
        assert other.loc.any()
        assert not first.loc.any()


def run_both_ways(X, y, seed=0):
    model = pr.make_model(X, y)
    stochastic = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(9), num_steps=9, batch_size=9, seed=seed)
    return np.r_[pr.fit(X, y, seed=seed).draws, stochastic.draws]


@pytest.mark.filterwarnings("ignore::pyro_regression.ConvergenceWarning")
def test_fits_leave_global_state_alone_also_from_threads(rng):
    data = [simulate("gaussian", rng, rows=20, columns=columns)[:2] for columns in (1, 2, 2, 3)]
    pyro.clear_param_store()
    pyro.param("loc", torch.ones(2))

    def state():
        randomness = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        settings = (torch.get_default_dtype(), torch.get_num_threads(), torch.distributions.Distribution._validate_args)
        return randomness, settings, list(pyro.get_param_store())

    before, alone = state(), [run_both_ways(*pair) for pair in data]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda pair: run_both_ways(*pair), data))
    assert not np.array_equal(run_both_ways(*data[0], seed=None), run_both_ways(*data[0], seed=None))
    assert state() == before
    for a, b in zip(alone, together, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_where_gradients_are_off(linear, mode):
    with mode():
        fit = pr.fit(*map(torch.tensor, linear), seed=0)
    np.testing.assert_allclose(fit.draws, pr.fit(*linear, seed=0).draws)


def test_bad_pairings_are_refused(linear):
    model, learned = pr.make_model(*linear), pr.make_model(*linear, prior=pr.Normal(scale="learn"))
    for pair, options, message in [
        ((model, pr.make_guide(learned)), {}, "another model"),
        ((model, AutoDelta(model)), {}, "pass optim"),
        ((model, pr.make_guide(model, "delta")), {"correct": True}, "no spread"),
        ((model, pr.make_guide(model)), {"batch_size": 10}, "batch_size needs optim"),
        ((model, pr.make_guide(model)), {"optim": adam(1), "correct": True}, "leave out optim"),
        ((learned, pr.make_guide(learned, "delta")), {"optim": adam(1)}, "no maximum"),
    ]:
        with pytest.raises(ValueError, match=message):
            pr.run_svi(*pair, *linear, **options)
