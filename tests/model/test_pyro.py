"""The model as plain Pyro."""

import numpy as np
import pyro
import pytest
import torch
from helpers import assert_matches, side_by_side, simulate
from pyro.infer import MCMC, NUTS, Predictive

import pyro_regression as pr


def test_nuts_runs_on_the_model(rng):
    X, y, _ = simulate("gaussian", rng, rows=30)
    fit = pr.fit(X - 1, y, prior={"x0": pr.Flat(), "x1": pr.Laplace(scale=0.5)}, seed=0)
    pyro.set_rng_seed(0)
    mcmc = MCMC(NUTS(fit.model, max_tree_depth=3), num_samples=300, warmup_steps=60, disable_progbar=True)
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


def test_model_refuses_a_forgotten_offset(linear):
    with pytest.raises(ValueError, match="need offset="):
        pr.make_model(*linear, offset=5)(linear[0])
