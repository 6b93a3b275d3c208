"""The runner's density and its expansion, against the Pyro model's own trace."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from engine import MODELS, SMOOTH_MODELS, Problem, assert_equal_up_to_a_constant, formed, normal
from scipy import stats

import pyro_regression as pr
from pyro_regression.inference.density import expectation
from pyro_regression.linalg.factors import DenseFactor, JointFactor


def correlated_factor(rng, size, count, sd):
    """The factor of a Normal over `size` entries of b and `count` of θ, and its matrix."""
    matrix = normal(rng, size + count, size + count).triu(1) / size**0.5 + torch.eye(size + count)
    matrix[:, size:] *= 2 - torch.eye(size + count)[:, size:]
    matrix *= sd / matrix.norm(dim=1, keepdim=True)
    return JointFactor(DenseFactor(matrix[:size, :size]), matrix[:size, size:], matrix[size:, size:]), matrix


def standard_noise(size):
    """Quasi-random, with its first three moments exact."""
    half = stats.qmc.MultivariateNormalQMC(np.zeros(size), seed=0).random(2**14)
    noise = np.r_[half, -half]
    return torch.from_numpy(noise @ np.linalg.inv(np.linalg.cholesky(noise.T @ noise / len(noise))).T)


@pytest.mark.parametrize("name", MODELS)
def test_log_prob_is_the_pyro_models(name, rng):
    problem = Problem.named(name)
    log_joint, points = problem.log_joint(), problem.points(rng, 6).requires_grad_()
    found = log_joint.log_prob(points[:, : log_joint.size], points[:, log_joint.size :])
    expected = problem.pyro_log_prob(points) + problem.theta_log_jacobian(points)
    assert_equal_up_to_a_constant(found, expected)
    np.testing.assert_allclose(*(torch.autograd.grad(each.sum(), points)[0] for each in (found, expected)), atol=1e-8)


@pytest.mark.parametrize("name", SMOOTH_MODELS)
def test_expansion_at_a_point_is_autograds(name, rng):
    problem = Problem.named(name)
    (point,) = problem.points(rng, 1)
    found, _ = problem.log_joint().expand(point, None)

    copies = point.repeat(len(point), 1).requires_grad_()  # one for each row of the Hessian
    values = problem.pyro_log_prob(copies)
    (gradients,) = torch.autograd.grad(values.sum(), copies, create_graph=True)
    (hessian,) = torch.autograd.grad(gradients.trace(), copies)
    np.testing.assert_allclose(found.value, values[0].item(), rtol=1e-10)
    np.testing.assert_allclose(found.gradient, gradients[0].detach(), atol=1e-8)
    np.testing.assert_allclose(formed(found.hessian), -hessian, atol=1e-8)


def test_at_a_point_an_l1_term_counts_in_the_value_alone(rng):
    laplace, flat = (
        Problem.simulated("poisson", (40, 5), {"prior": prior, "intercept_prior": pr.Flat()})
        for prior in (pr.Laplace(scale=0.5), pr.Flat())
    )
    points = laplace.points(rng, 1)
    found, smooth = (problem.log_joint().expand(points[0], None)[0] for problem in (laplace, flat))
    np.testing.assert_allclose(found.value, laplace.pyro_log_prob(points).item())
    np.testing.assert_allclose(found.gradient, smooth.gradient)
    np.testing.assert_allclose(formed(found.hessian), formed(smooth.hessian))


@pytest.mark.parametrize("name", MODELS)
def test_expansion_under_a_normal_is_the_monte_carlo_mean(name, rng):
    problem = Problem.named(name)
    log_joint, (loc,) = problem.log_joint(), problem.points(rng, 1)
    factor, S = correlated_factor(rng, log_joint.size, len(log_joint.hyperparameters), 0.1)
    _, accuracy = log_joint.expand(loc, factor)
    found, _ = log_joint.with_accuracy(accuracy).expand(loc, factor)

    noise = standard_noise(len(loc)).requires_grad_()
    points = loc + noise @ S.T
    values = problem.pyro_log_prob(points) + problem.theta_log_jacobian(points)
    (gradients,) = torch.autograd.grad(values.sum(), noise)
    entropy = stats.multivariate_normal(cov=S @ S.T).entropy() + problem.model.layout.log_volume()
    hessian = -noise.detach().T @ gradients / len(noise)  # Stein's identity, which holds across kinks too

    # Derivatives are by the noise, so in the guide's sds.
    np.testing.assert_allclose(found.value, values.mean().item() + entropy, atol=0.01)
    np.testing.assert_allclose(found.gradient @ S, gradients.mean(0), atol=0.005)
    np.testing.assert_allclose(S.T @ formed(found.hessian) @ S, (hessian + hessian.T) / 2, atol=0.015)


@pytest.mark.parametrize("intercept_prior", [None, dist.HalfNormal(2.0)], ids=["free", "bounded"])
def test_no_grid_grows_with_the_number_of_learned_scales(intercept_prior, rng, monkeypatch):
    sizes, quadrature = [], expectation.cubature

    def recorded(orders, most, device):
        sizes.append(len(orders))
        return quadrature(orders, most, device)

    def largest_grid(count):
        prior = {f"x{column}": pr.Normal(scale="learn") for column in range(count)}
        problem = Problem.simulated("gaussian", (40, 6), {"prior": prior, "intercept_prior": intercept_prior})
        log_joint = problem.log_joint()
        assert len(log_joint.prior.learned_scales) == count
        factor, _ = correlated_factor(rng, log_joint.size, len(log_joint.hyperparameters), 1.0)
        sizes.clear()
        log_joint.expand(problem.model.layout.origin, factor)
        return max(sizes)

    monkeypatch.setattr(expectation, "cubature", recorded)
    assert 1 <= largest_grid(1) == largest_grid(2) == largest_grid(6)
