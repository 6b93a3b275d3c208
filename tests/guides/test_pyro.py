"""The guides under Pyro's own SVI."""

import copy
import pickle

import numpy as np
import pytest
import torch
from helpers import GUIDES, adam, side_by_side
from pyro.infer import SVI, Predictive, Trace_ELBO

import pyro_regression as pr


@pytest.mark.parametrize("kind", GUIDES)
def test_stock_svi_trains_every_guide_on_raw_data(raw, kind):
    X, y, model, mean, sd = raw
    guide = pr.make_guide(model, kind)
    svi = SVI(model, guide, adam(150, 0.1), Trace_ELBO(num_particles=32, vectorize_particles=True, max_plate_nesting=1))
    for _ in range(150):
        svi.step(X, y)
    draws = side_by_side(Predictive(model, guide=guide, num_samples=2000, parallel=True)(X))
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.25)
    np.testing.assert_allclose(draws.std(0) / sd, kind != "delta", atol=0.2)


def test_stock_svi_trains_the_wide_guide(rng):
    X, y = torch.tensor(rng.standard_normal((4, 30))), torch.tensor(rng.standard_normal(4))
    model = pr.make_model(X, y, family=pr.families.Gaussian(sigma=0.5), prior=pr.Normal(scale=0.3))
    fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(400), num_steps=400, seed=0)
    best = pr.run_svi(model, pr.make_guide(model), X, y)
    elbo = Trace_ELBO(num_particles=2000, vectorize_particles=True, max_plate_nesting=1)
    assert elbo.loss(model, best.guide, X, y) == pytest.approx(best.losses[-1], abs=0.01)
    assert elbo.loss(model, fit.guide, X, y) == pytest.approx(best.losses[-1], abs=2)


def test_guides_and_their_copies_share_nothing(raw):
    X, y, model, *_ = raw
    first = pr.make_guide(model, "delta")
    first(X)
    for other in (pr.make_guide(model, "delta"), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        SVI(model, other, adam(10), Trace_ELBO()).step(X, y)
        assert other.loc.any()
        assert not first.loc.any()
