"""A sparse matrix gives the fit of the dense one, without becoming it."""

import numpy as np
import pytest
from helpers import estimates
from scipy import sparse

import pyro_regression as pr


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
@pytest.mark.parametrize("shape", [(400, 30), (20, 60)])
def test_sparse_lasso_and_path(form, shape, rng):
    X = rng.poisson(0.4, shape)
    y = X[:, 0] + rng.standard_normal(len(X))
    fits = [pr.fit(Z, y, prior=pr.Laplace(scale=0.2), guide="delta") for Z in (form(X), X)]
    np.testing.assert_allclose(*map(estimates, fits), atol=1e-8)
    np.testing.assert_allclose(*(pr.fit_path(Z, y, alphas=9).errors for Z in (form(X), X)))


def test_sparse_one_hot_columns_are_found_aliased(rng):
    X, y = sparse.csr_array(np.eye(200)[np.arange(3000) % 200]), rng.random(3000) < 0.5
    with pytest.raises(ValueError, match="combinations of each other"):
        pr.fit(X, y, prior=pr.Flat())
    with pytest.warns(pr.RegressionWarning, match="combinations of each other"):
        fits = [pr.fit(Z, y, family="bernoulli", guide="delta") for Z in (X, X.toarray())]
    np.testing.assert_allclose(*map(estimates, fits), atol=1e-8)


def test_sparse_matrix_is_never_dense_as_a_whole(rng, monkeypatch):
    X, heights, to_array = (
        sparse.random_array((5000, 40), density=0.1, rng=rng, format="csr"),
        [],
        sparse.csr_array.toarray,
    )
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda self: heights.append(self.shape[0]) or to_array(self))
    pr.fit(X, rng.random(5000) < 0.5, family="bernoulli", draws=200, guide="multivariate_normal").predict_interval(X)
    assert max(heights) <= 256


def test_sparse_limits_and_gaps(rng):
    with pytest.raises(ValueError, match="limit of 100,000,000"):
        pr.fit(sparse.eye_array(50_000), np.ones(50_000), guide="delta")
    with pytest.raises(ValueError, match="1 in column 'x1'"):
        pr.fit(sparse.csr_array([[1, 0], [0, np.nan], [2, 0]]), [1, 2, 3])
