"""The active-set solver against the lasso's optimality conditions."""

import numpy as np
import pytest
import torch
from engine import normal

from pyro_regression.linalg.lasso import Lasso
from pyro_regression.linalg.quadratic import PartialInverse, Quadratic

each_shape = pytest.mark.parametrize("shape", [(60, 20), (20, 30), (12, 80)], ids=["tall", "singular", "wide"])


def problem(rng, shape, ridge=0.0, copies=False):
    """A solver that starts off zero and leaves two entries unpenalised, and its P."""
    root = normal(rng, *shape) + normal(rng, shape[0], 1)
    if copies:
        root[:, -3:] = torch.stack([root[:, 2], -root[:, 3], root[:, 2] + root[:, 4]], dim=1)
    entries = torch.arange(shape[1])
    diagonal, start = torch.full_like(root[0], ridge), normal(rng, shape[1]) * (entries % 9 == 0)
    lasso = Lasso(Quadratic.of(root, diagonal), root.T @ normal(rng, shape[0]), start, entries < 2)
    return lasso, root.T @ root + diagonal.diag()


def penalties(rng, lasso):
    return torch.from_numpy(rng.uniform(0.5, 2, len(lasso.start))) * ~lasso.unpenalised


def assert_optimal(lasso, P, x, penalty):
    residual = lasso.gradient - P @ (x - lasso.start)
    np.testing.assert_allclose(residual[x != 0], (penalty * x.sign())[x != 0], atol=1e-8)
    assert (residual.abs() <= penalty + 1e-8).all()


@each_shape
@pytest.mark.parametrize("ridge", [0.0, 0.3])
@pytest.mark.parametrize("copies", [False, True])
def test_solution_is_optimal_and_has_exact_zeros(rng, shape, ridge, copies):
    lasso, P = problem(rng, shape, ridge, copies)
    penalty = 3 * penalties(rng, lasso)
    x = lasso.solve(penalty)
    assert_optimal(lasso, P, x, penalty)
    assert 2 < x.count_nonzero() < len(x)


@each_shape
def test_one_solver_follows_the_penalty_down_and_up(rng, shape):
    lasso, P = problem(rng, shape)
    penalty = penalties(rng, lasso)
    for size in (30, 3, 0.3, 0.003, 1, 1e4):
        x = lasso.solve(size * penalty)
        assert_optimal(lasso, P, x, size * penalty)
    np.testing.assert_array_equal(x != 0, lasso.unpenalised)


@each_shape
def test_a_wrong_guess_of_the_residual_does_no_harm(rng, shape):
    lasso, P = problem(rng, shape)
    penalty = penalties(rng, lasso)
    assert_optimal(lasso, P, lasso.solve(penalty, 10 * normal(rng, shape[1])), penalty)


@each_shape
def test_solve_active_inverts_p_where_x_is_free(rng, shape):
    lasso, P = problem(rng, shape)
    active, right = lasso.solve(3 * penalties(rng, lasso)) != 0, normal(rng, shape[1], 2)
    expected = np.zeros(right.shape)
    expected[active] = np.linalg.solve(P[active][:, active], right[active])
    np.testing.assert_allclose(lasso.solve_active(right), expected, atol=1e-9)


def test_partial_inverse_follows_entries_that_come_and_go(rng):
    root = normal(rng, 30, 12)
    P, right = root.T @ root, normal(rng, 12)
    inverse = PartialInverse(Quadratic(P)).reset(torch.tensor([7, 2, 5]))
    assert inverse.add(torch.tensor([0, 9]))
    held = inverse.remove(torch.tensor([1, 3]), inverse.solve(right[inverse.entries]))
    kept = [7, 5, 9]
    expected = np.insert(torch.linalg.solve(P[kept][:, kept], right[kept]).numpy(), [1, 2], 0)
    np.testing.assert_allclose(held, expected)
    np.testing.assert_allclose(inverse.solve(right[inverse.entries]), expected)
    assert not inverse.add(torch.tensor([5]))
