"""The posterior of wide data is that of a smaller regression, times the prior where no row looks."""

import numpy as np
import pytest
import torch
from engine import assert_equal_up_to_a_constant, normal, optimum_of

from pyro_regression.inference.mcmc.subspace import Subspace


@pytest.fixture(scope="module", params=["wide", "wide, one scale", "wide, scales", "wide, mixed scales"])
def spaces(request):
    whole, guide = optimum_of(request.param)
    return whole, guide, Subspace.of(whole, guide)


def lifted(subspace, rng, count):
    loc, size = subspace.guide.loc, subspace.log_joint.size
    a, theta = (loc + 0.3 * normal(rng, count, len(loc))).split([size, len(loc) - size], dim=1)
    return a, theta, subspace.lift(a, theta, torch.Generator().manual_seed(0))


def unseen_groups(whole, subspace, a, theta, b):
    """For each hidden group: what the lift drew in the prior's sds, its dimension, and the log of its learned scale."""
    drawn, sites = b - subspace.centre - a @ subspace.directions, whole.hyperparameters.constrain(theta[:, None])
    for prior in whole.prior.on_entries:
        if drawn[:, prior.entries].abs().max() > 1e-9:
            scale = sites.get(prior.density.learned, b.new_ones(1, 1))
            dimension = len(prior) - np.linalg.matrix_rank(subspace.directions[:, prior.entries])
            yield drawn[:, prior.entries] * prior.unit / prior.density.scale / scale, dimension, scale.log()[:, 0]


def test_whole_density_is_the_smaller_one_times_the_prior_of_the_rest(spaces, rng):
    whole, _, subspace = spaces
    a, theta, b = lifted(subspace, rng, 6)
    groups = list(unseen_groups(whole, subspace, a, theta, b))
    assert whole.size - subspace.log_joint.size == sum(dimension for _, dimension, _ in groups) > 0
    rest = sum(-z.square().sum(1) / 2 - dimension * log_scale for z, dimension, log_scale in groups)
    assert_equal_up_to_a_constant(subspace.log_joint.log_prob(a, theta) + rest, whole.log_prob(b, theta))


def test_lift_draws_the_rest_from_the_prior(spaces, rng):
    whole, _, subspace = spaces
    groups = list(unseen_groups(whole, subspace, *lifted(subspace, rng, 20_000)))
    assert len(groups) == len(subspace.hidden)
    for z, dimension, _ in groups:
        variances = np.linalg.eigvalsh(z.T @ z / len(z))[::-1]
        np.testing.assert_allclose(variances, np.arange(len(variances)) < dimension, atol=0.1)


def test_smaller_guide_says_of_the_rows_what_the_whole_one_does(spaces):
    whole, guide, subspace = spaces

    def predictors(log_joint, guide):
        basis = torch.nn.functional.pad(log_joint.likelihood.basis, (0, len(log_joint.hyperparameters)))
        return basis @ guide.loc + log_joint.likelihood.base, basis @ guide.factor.solve(basis).T

    for found, expected in zip(predictors(subspace.log_joint, subspace.guide), predictors(whole, guide), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["one scale", "wide laplace"])
def test_without_a_wide_normal_group_it_is_the_whole_space(name, rng):
    whole, guide = optimum_of(name)
    subspace = Subspace.of(whole, guide)
    a, _, b = lifted(subspace, rng, 2)
    assert subspace.log_joint is whole
    np.testing.assert_array_equal(a, b)
