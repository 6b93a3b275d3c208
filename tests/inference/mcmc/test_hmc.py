"""The kernel and the chains, on densities whose answers are known."""

import numpy as np
import pytest
import torch
from engine import normal
from scipy import stats

from pyro_regression.inference.mcmc.chains import Chains, run, warm_up
from pyro_regression.inference.mcmc.hmc import Kernel

MEAN, SD = np.array([3.0, -1.0, 0.0]), np.array([2.0, 0.3, 1.0])
CORRELATION = np.array([[1, 0.8, -0.3], [0.8, 1, 0], [-0.3, 0, 1]])
SHAPES = np.array([1.0, 2.0, 8.0])


def standard(x):
    return -x.square().sum(1) / 2


def correlated(x):
    z = (x - torch.from_numpy(MEAN)) / torch.from_numpy(SD)
    return -(z @ torch.from_numpy(np.linalg.inv(CORRELATION)) * z).sum(1) / 2


def skewed(x):
    """Of the logs of Gamma variables."""
    return (torch.from_numpy(SHAPES) * x - x.exp()).sum(1)


def kernel_for(log_prob, num_steps=1, centre=(0, 0, 0), sd=(1, 1, 1)):
    return Kernel(log_prob, *(torch.tensor(each, dtype=torch.float64) for each in (centre, sd)), num_steps)


def ignore(passes):
    pass


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def sampled(log_prob, rng, generator):
    chains = warm_up(kernel_for(log_prob), normal(rng, 200, 3), generator, ignore)
    chains, result = run(chains, 100, 1.0, generator, ignore)
    return chains.kernel, result, result.draws.flatten(0, 1).numpy()


def test_one_step_on_a_standard_normal_is_an_independent_draw(rng, generator):
    kernel = kernel_for(standard)
    start = kernel.init(normal(rng, 10_000, 3))
    state, info = kernel.step(start, generator)
    np.testing.assert_allclose(info.acceptance, 1, atol=1e-12)
    np.testing.assert_allclose(np.cov(torch.cat([start.position, state.position], 1).T), np.eye(6), atol=0.05)


def test_coarse_steps_leave_a_skewed_density_as_it_is(rng, generator):
    target = stats.loggamma(SHAPES)
    kernel = kernel_for(skewed, centre=[0, 0.5, 2], sd=[1.5, 1, 0.5])
    state = kernel.init((torch.from_numpy(target.rvs((10_000, 3), random_state=rng)) - kernel.centre) / kernel.sd)
    for _ in range(10):
        state, info = kernel.step(state, generator)
    assert 0.1 < info.acceptance.mean() < 0.8  # so it is the rejections that keep it right
    assert stats.kstest(target.cdf(kernel.to_x(state.position)), "uniform").statistic.max() < 0.02
    for kept, fresh in zip(state, kernel.init(state.position), strict=True):
        np.testing.assert_allclose(kept, fresh)


def test_energy_error_is_of_second_order_in_the_step(rng):
    position, rejections = normal(rng, 2000, 3), []
    for num_steps in (8, 16):
        kernel = kernel_for(correlated, num_steps, MEAN, SD)
        _, info = kernel.step(kernel.init(position), torch.Generator().manual_seed(0))
        rejections.append(1 - info.acceptance.mean().item())
    assert rejections[0] / rejections[1] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("beyond", [torch.nan, torch.inf, -torch.inf])
def test_a_proposal_without_a_finite_density_is_divergent_and_rejected(rng, generator, beyond):
    kernel = kernel_for(lambda x: standard(x).where(x[:, 0] < 0, beyond))
    start = kernel.init(-normal(rng, 1000, 3).abs())
    state, info = kernel.step(start, generator)
    assert 400 < info.is_divergent.sum() < 600
    np.testing.assert_array_equal((state.position == start.position).all(1), info.is_divergent)


def test_chains_find_a_correlated_normal(rng, generator):
    kernel, result, draws = sampled(correlated, rng, generator)
    np.testing.assert_allclose((draws.mean(0) - MEAN) / SD, 0, atol=0.04)
    np.testing.assert_allclose(np.cov((draws / SD).T), CORRELATION, atol=0.05)
    np.testing.assert_allclose((kernel.centre.numpy() - MEAN) / SD, 0, atol=0.25)
    np.testing.assert_allclose(kernel.sd, SD, rtol=0.25)
    assert (result.divergences.any(), result.was_stuck) == (False, False)


def test_chains_find_a_skewed_density(rng, generator):
    _, _, draws = sampled(skewed, rng, generator)
    target = stats.loggamma(SHAPES)
    assert stats.kstest(target.cdf(draws), "uniform").statistic.max() < 0.02
    np.testing.assert_allclose(draws.std(0), target.std(), rtol=0.04)
    np.testing.assert_allclose(stats.skew(draws), target.stats("s"), atol=0.15)


def test_chains_count_their_passes_and_thin(rng, generator):
    calls, ticks = [], []
    kernel = kernel_for(lambda x: calls.append(1) or correlated(x))
    warm = warm_up(kernel, normal(rng, 50, 3), generator, ignore)
    assert warm.passes == len(calls)
    chains, result = run(warm, 10, 2.5, generator, ticks.append)
    assert chains.passes == len(calls) == warm.passes + sum(ticks)
    assert (result.draws.shape, result.transitions) == ((50, 10, 3), 50 * 25)


def test_a_chain_that_cannot_move_is_reported(generator):
    kernel = kernel_for(lambda x: 1e6 * standard(x))
    _, result = run(Chains(kernel, kernel.init(torch.zeros(4, 3, dtype=torch.float64)), 1), 15, 1.0, generator, ignore)
    assert result.was_stuck
    assert result.divergences[:, -1].sum() == result.transitions
