"""The blocked Hessian against NumPy on the whole matrix."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from engine import formed, normal

from pyro_regression.linalg.factors import DenseFactor, LowRankFactor
from pyro_regression.linalg.hessian import Hessian

SIZE = 11


def positive_definite(rng, rank=SIZE, count=3, diagonal_core=False):
    basis, root, cross, rest = (
        normal(rng, *shape) for shape in [(rank, SIZE), (rank, rank), (SIZE, count), (count, count)]
    )
    core = root[0].square().diag() if diagonal_core else root.T @ root
    diagonal = torch.from_numpy(rng.uniform(0.5, 2, SIZE))
    explained = cross.T @ torch.linalg.solve(basis.T @ core @ basis + diagonal.diag(), cross)
    return Hessian(basis, core, diagonal, cross, explained + rest.T @ rest + torch.eye(count))


def covariance(factor, size):
    return factor.solve(torch.eye(size, dtype=torch.float64)).numpy()


@pytest.mark.parametrize(("rank", "kind"), [(SIZE + 1, DenseFactor), (6, DenseFactor), (4, LowRankFactor)])
@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("diagonal_core", [False, True])
def test_inverse_is_that_of_the_matrix(rng, rank, kind, count, diagonal_core):
    hessian = positive_definite(rng, rank, count, diagonal_core)
    H = formed(hessian).numpy()
    assert isinstance(hessian.factor, kind)
    np.testing.assert_allclose(covariance(hessian.inverse, len(H)), np.linalg.inv(H), atol=1e-10)
    np.testing.assert_allclose(hessian.inverse.log_det(), -np.linalg.slogdet(H).logabsdet / 2)


@pytest.mark.parametrize("rank", [SIZE, 4])
def test_eliminating_b_leaves_the_schur_complement(rng, rank):
    hessian = positive_definite(rng, rank)
    H, x = formed(hessian).numpy(), normal(rng, SIZE)
    P, C, G = H[:SIZE, :SIZE], H[:SIZE, SIZE:], H[SIZE:, SIZE:]
    np.testing.assert_allclose(hessian.regression, np.linalg.solve(P, C))
    L = hessian.hyper_factor(hessian.regression).numpy()
    np.testing.assert_array_equal(L, np.triu(L))
    np.testing.assert_allclose(np.linalg.inv(L @ L.T), G - C.T @ np.linalg.solve(P, C))
    np.testing.assert_allclose(hessian.linear_diagonal(), np.diag(P))
    np.testing.assert_allclose(hessian.squared_length(x), x.numpy() @ P @ x.numpy())


def test_negative_curvature_of_theta_counts_by_its_size(rng):
    hessian, axes = positive_definite(rng), torch.linalg.qr(normal(rng, 3, 3)).Q
    values = torch.tensor([2.0, -0.5, -4.0], dtype=torch.float64)
    saddle = replace(hessian, hyper=hessian.cross.T @ hessian.regression + axes * values @ axes.T)
    np.testing.assert_allclose(covariance(saddle.inverse, SIZE + 3)[SIZE:, SIZE:], axes / values.abs() @ axes.T)


def test_negative_curvature_of_a_row_counts_as_none(rng):
    hessian, weights = positive_definite(rng, 3), torch.tensor([2.0, -5.0, 1.0], dtype=torch.float64)
    expected = formed(replace(hessian, core=weights.clamp(min=0).diag()))[:SIZE, :SIZE]
    found = covariance(replace(hessian, core=weights.diag()).factor, SIZE)
    np.testing.assert_allclose(found, np.linalg.inv(expected), atol=1e-10)


def test_sums_and_blends_are_those_of_the_matrices(rng):
    first = positive_definite(rng)
    second = replace(positive_definite(rng), basis=first.basis)
    np.testing.assert_allclose(formed(first + second), formed(first) + formed(second))
    np.testing.assert_allclose(formed(first.towards(second, 0.25)), 0.75 * formed(first) + 0.25 * formed(second))
