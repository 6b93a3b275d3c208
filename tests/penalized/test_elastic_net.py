"""Paths with a ridge share, or with columns that are never shrunk."""

import numpy as np
import pandas as pd
import pytest
from helpers import respond
from scipy.special import expit
from sklearn.linear_model import ElasticNetCV

import pyro_regression as pr


def design(rng, rows, columns, family="gaussian"):
    X = (rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1)) + 1) * rng.uniform(0.5, 2, columns)
    return X, respond(family, X[:, :3] @ [0.5, -0.5, 0.3], rng)[0]


@pytest.mark.parametrize("shape", [(150, 10), (150, 100), (20, 60)])
def test_the_grid_errors_and_best_fit_are_scikit_learns(rng, shape):
    X, y = design(rng, *shape)
    peer = ElasticNetCV(l1_ratio=0.4, alphas=20, tol=1e-11, max_iter=10**6).fit(X, y)
    path = pr.fit_path(X, y, l1_ratio=0.4, alphas=20, standardize=False)
    np.testing.assert_allclose(path.alphas, peer.alphas_)
    np.testing.assert_allclose(path.fold_errors, peer.mse_path_, rtol=1e-4)
    np.testing.assert_allclose(path.coefs.loc[path.best_alpha], peer.coef_, atol=1e-6)
    np.testing.assert_allclose(path.best_fit.coef, peer.coef_, atol=1e-6)
    np.testing.assert_array_equal(path.best_fit.coef == 0, peer.coef_ == 0)


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
@pytest.mark.parametrize("columns", [6, 90])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_every_point_is_optimal(rng, family, columns, share):
    X, y = design(rng, 40, columns, family)
    X = np.column_stack([X, X[:, 0], X[:, 1]])  # copies of a penalised and of an unpenalised column
    options = {"l1_ratio": share} if share else {"prior": "normal"}
    alphas = 8 if share else [100, 1]
    path = pr.fit_path(X, y, family=family, alphas=alphas, cv=None, unpenalized=["x1", "x4"], **options)

    eta = path.intercepts[:, None] + path.coefs.to_numpy() @ X.T
    residuals = y - (eta if family == "gaussian" else expit(eta))
    is_penalised = ~np.isin(np.arange(X.shape[1]), [1, 4])
    beta, penalty = path.coefs.to_numpy() * X.std(0), np.outer(path.alphas * (len(y) if share else 1), is_penalised)
    slopes = residuals @ X / X.std(0) - (1 - share) * penalty * beta
    violation = np.where(beta != 0, np.abs(slopes - share * penalty * np.sign(beta)), np.abs(slopes) - share * penalty)
    assert violation.max() < 1e-6
    assert np.abs(residuals.sum(1)).max() < 1e-6
    if share:
        assert not beta[0, is_penalised].any()
        assert beta[1, is_penalised].any()
    if share < 1:  # the LASSO may give either copy the effect
        with pytest.warns(pr.RegressionWarning, match="duplicates"):
            np.testing.assert_allclose(path.fit_at(path.alphas[1]).coef, path.coefs.iloc[1], atol=1e-6)


def test_the_fit_at_the_largest_alpha_selects_nothing(rng):
    for X, y in (design(rng, 30, 5) for _ in range(10)):
        path = pr.fit_path(X, y, alphas=2, cv=None, unpenalized=["x0", "x1"])
        assert not path.fit_at(path.alphas[0]).coef.iloc[2:].any()


def test_a_term_is_unpenalised_even_where_a_fold_lacks_one_of_its_levels(survey):
    frame = survey.sort_values("g")
    path = pr.fit_path("y ~ x + z + C( g )", frame, unpenalized="C(g)", cv=3, alphas=[100.0])
    means = frame.groupby("g").y.mean()
    np.testing.assert_allclose(path.coefs.iloc[0], [0, 0, *(means[1:] - means.iloc[0])], atol=1e-12)
    assert np.isfinite(path.errors).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 0}, "prior='normal'"),
        ({"l1_ratio": [0.1, 0.5]}, "must be a number"),
        ({"l1_ratio": 0.5, "prior": "normal"}, "goes with prior='laplace'"),
        ({"unpenalized": ["age"]}, "unpenalized names 'age', which matches no column"),
        ({"unpenalized": ["a", "b", "c"]}, "leaves no path"),
        ({"unpenalized": ["a", "c"]}, "no unique coefficients"),
        ({"unpenalized": 0}, "must be a list"),
    ],
)
def test_refusals(rng, options, message):
    X = pd.DataFrame(rng.standard_normal((30, 2)), columns=["a", "b"]).eval("c = 2 * a")
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit_path(X, rng.standard_normal(30), **options)
