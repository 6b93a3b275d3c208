"""Each covariance factor against NumPy on the matrix that it stands for."""

import numpy as np
import pytest
import torch
from engine import normal

from pyro_regression.linalg.factors import DenseFactor, DiagonalFactor, JointFactor, LowRankFactor

SIZE, RANK, THETA = 9, 3, 2


def positive(rng, size):
    return torch.from_numpy(rng.uniform(0.3, 3, size))


def triangle(rng, size):
    return normal(rng, size, size).triu(1) + positive(rng, size).diag()


def diagonal(rng):
    sds = positive(rng, SIZE)
    return DiagonalFactor(sds), np.diag(sds)


def dense(rng):
    matrix = triangle(rng, SIZE)
    return DenseFactor(matrix), matrix.numpy()


def low_rank(rng):
    parts = positive(rng, SIZE), torch.linalg.qr(normal(rng, SIZE, RANK)).Q, triangle(rng, RANK)
    sds, Q, T = (part.numpy() for part in parts)
    return LowRankFactor(*parts), np.diag(sds) @ (np.eye(SIZE) + Q @ (T - np.eye(RANK)) @ Q.T)


def joint(rng, conditional=dense, count=THETA):
    (factor, S), K, L = conditional(rng), normal(rng, SIZE, count), triangle(rng, count)
    return JointFactor(factor, K, L), np.block([[S, K.numpy()], [np.zeros((count, SIZE)), L.numpy()]])


def joint_diagonal(rng):
    sds = positive(rng, SIZE + THETA)
    return JointFactor.diagonal(sds, SIZE), np.diag(sds)


FACTORS = {make.__name__: make for make in (diagonal, dense, low_rank, joint, joint_diagonal)} | {
    "joint_low_rank": lambda rng: joint(rng, low_rank),
    "joint_without_theta": lambda rng: joint(rng, count=0),
}


@pytest.mark.parametrize("kind", FACTORS)
@pytest.mark.parametrize("batch", [(), (4,), (2, 3)], ids=str)
def test_products_are_those_of_the_matrix(rng, kind, batch):
    factor, S = FACTORS[kind](rng)
    x = normal(rng, *batch, len(S))
    np.testing.assert_allclose(factor.times(x), x.numpy() @ S.T)
    np.testing.assert_allclose(factor.transpose_times(x), x.numpy() @ S)
    np.testing.assert_allclose(factor.solve(x), x.numpy() @ S @ S.T)


@pytest.mark.parametrize("kind", FACTORS)
def test_variances_and_log_det_are_those_of_the_matrix(rng, kind):
    factor, S = FACTORS[kind](rng)
    np.testing.assert_allclose(factor.variances(), np.diag(S @ S.T))
    np.testing.assert_allclose(factor.log_det(), np.linalg.slogdet(S).logabsdet)


def test_given_theta_leaves_the_conditional_covariance(rng):
    factor, S = joint(rng)
    expected = np.linalg.inv(np.linalg.inv(S @ S.T)[:SIZE, :SIZE])
    found = factor.given_theta().solve(torch.eye(len(S), dtype=torch.float64))
    np.testing.assert_allclose(found, np.pad(expected, (0, THETA)), atol=1e-9)


@pytest.mark.parametrize("kind", [DenseFactor, LowRankFactor])
@pytest.mark.parametrize("flat", [0, 2], ids=["proper", "partly flat"])
def test_factor_of_a_precision_inverts_it(rng, kind, flat):
    basis, precisions = normal(rng, RANK, SIZE), positive(rng, SIZE)
    root, precisions[:flat] = normal(rng, RANK, RANK) @ basis, 0
    factor, P = kind.of(root, precisions, basis), (root.T @ root + precisions.diag()).numpy()
    tolerance = 1e-5 if flat and kind is LowRankFactor else 1e-10  # a flat entry borrows a slight precision there
    np.testing.assert_allclose(factor.solve(torch.from_numpy(P)), np.eye(SIZE), atol=tolerance)
    np.testing.assert_allclose(factor.variances(), np.diag(np.linalg.inv(P)), rtol=tolerance)
    np.testing.assert_allclose(factor.log_det(), -np.linalg.slogdet(P).logabsdet / 2, atol=tolerance)


def test_dense_factor_keeps_the_digits_that_the_precision_would_lose(rng):
    left, right = (torch.linalg.qr(normal(rng, SIZE, SIZE)).Q for _ in range(2))
    values = torch.logspace(0, -10, SIZE, dtype=torch.float64)
    root = left * values @ right
    factor = DenseFactor.of(root, torch.zeros_like(values), root)
    np.testing.assert_allclose(factor.variances(), (right / values[:, None]).square().sum(0), rtol=1e-4)
