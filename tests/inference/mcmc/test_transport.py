"""The transport's log Jacobian is exact however rough its map is, and for Gaussian rows the map is exact too."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from engine import MODELS, TALL, WIDE, Problem, assert_equal_up_to_a_constant, normal, optimum_of

import pyro_regression as pr
from pyro_regression.inference.mcmc.transport import Transport


@cache
def transport_of(name):
    return Transport.of(*optimum_of(name))


def assert_log_jacobian_is_autograds(transport, rng):
    x = normal(rng, 4, transport.size)
    copies = x.repeat_interleave(transport.size, 0).requires_grad_()  # one for each row of each Jacobian
    image = torch.cat(transport.forward(copies)[:2], dim=1)
    assert image.shape == copies.shape
    (rows,) = torch.autograd.grad(image, copies, torch.eye(transport.size, dtype=x.dtype).repeat(len(x), 1))
    log_dets = rows.unflatten(0, (len(x), -1)).slogdet().logabsdet
    assert_equal_up_to_a_constant(transport.forward(x)[2], log_dets)


@pytest.mark.parametrize("name", MODELS)
def test_log_jacobian_is_autograds(name, rng):
    assert_log_jacobian_is_autograds(transport_of(name), rng)


@pytest.mark.parametrize("name", ["one scale", "scales, bounded intercept", "wide laplace", "wide, mixed scales"])
def test_log_jacobian_is_autograds_at_any_stretch(name, rng):
    transport = transport_of(name)
    stages = [replace(stage, stretch=rng.uniform(0.2, 1)) for stage in transport.stages]
    assert_log_jacobian_is_autograds(replace(transport, stages=stages), rng)


def test_separable_classes_are_stretched(rng):
    X = rng.standard_normal((40, 3))
    problem = Problem.of({"X": X, "y": 1.0 * (X.sum(1) > 0)}, family="bernoulli", prior=pr.Normal(scale="learn"))
    transport = Transport.of(*problem.optimum())
    assert 0.2 < transport.stages[0].stretch <= 1
    assert_log_jacobian_is_autograds(transport, rng)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [
        {"prior": pr.Normal(0.1, 0.5)},
        {"prior": pr.Normal(0.1, 0.5), "intercept_prior": pr.Normal(1, 2)},
        {"prior": pr.Normal(0.1, "learn")},
        {"prior": pr.Normal(0.1, "learn"), "intercept_prior": pr.Flat()},
        {"prior": pr.Normal(0.1, "learn"), "fit_intercept": False},
    ],
    ids=["fixed", "fixed, own intercept", "learned", "learned, flat intercept", "learned, no intercept"],
)
def test_gaussian_rows_under_a_normal_prior_are_whitened_given_theta(shape, options, rng):
    transport = Transport.of(*Problem.simulated("gaussian", shape, options).optimum())
    count = len(transport.log_joint.hyperparameters)
    x = (2 * normal(rng, 6, transport.size)).requires_grad_()
    (gradient,) = torch.autograd.grad(transport.log_prob(x).sum(), x)
    np.testing.assert_allclose(gradient[:, :-count], -x.detach()[:, :-count], atol=1e-6)
