"""The runner with one of Pyro's optimisers."""

import numpy as np
import pyro
import pytest
import torch
from helpers import adam, assert_matches, estimates, simulate
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal

import pyro_regression as pr


@pytest.mark.parametrize("batch_size", [None, 50])
def test_stochastic_run_reaches_the_posterior(raw, batch_size):
    X, y, model, mean, sd = raw
    optim = adam(700, decay=0.002)  # the last steps' jitter is what is left of the error
    fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=optim, num_steps=700, batch_size=batch_size, seed=2)
    assert len(fit.losses) == 700
    assert fit.diagnostics.converged
    assert_matches(fit.draws, mean, sd, tolerance=0.25 if batch_size is None else 0.4)


def test_scheduler_is_stepped(raw):
    X, y, model, *_ = raw
    optim = pyro.optim.ExponentialLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.1}, "gamma": 0.98})
    pr.run_svi(model, pr.make_guide(model, "delta"), X, y, optim=optim, num_steps=200)
    (scheduler,) = optim.optim_objs.values()
    assert scheduler.get_last_lr() == pytest.approx([0.1 * 0.98**200])


def test_stochastic_run_that_stops_early_says_so(raw):
    X, y, model, *_ = raw
    with pytest.warns(pr.ConvergenceWarning, match="posterior sds from the optimum"):
        fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=pyro.optim.Adam({"lr": 1e-3}), num_steps=5)
    assert fit.diagnostics.converged is False


@pytest.mark.parametrize(("autoguide", "steps"), [(AutoDelta, 150), (AutoMultivariateNormal, 250)])
def test_runner_trains_an_autoguide(rng, autoguide, steps):
    X, y, _ = simulate("gaussian", rng)
    pyro.clear_param_store()
    model, expected = pr.make_model(X, y), pr.fit(X, y, seed=0)
    fit = pr.run_svi(model, autoguide(model), X, y, optim=adam(steps), num_steps=steps, draws=200, seed=0)
    np.testing.assert_allclose(estimates(fit), estimates(expected), atol=0.04)
    assert len(fit.draws) == (1 if autoguide is AutoDelta else 200)
    assert not list(pyro.get_param_store())
