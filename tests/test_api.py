"""A bad argument is an error that names the cause, and the smallest good ones work."""

import numpy as np
import pandas as pd
import polars as pl
import pyro.distributions as dist
import pytest
import torch

import pyro_regression as pr


def with_value(values, value, rows=2):
    values = np.array(values, float)
    values[:rows] = value
    return values


BAD = [
    (lambda X, y: {"y": y[1:]}, "200 rows but y has 199"),
    (lambda X, y: {"X": X[:0], "y": y[:0]}, "no rows"),
    (lambda X, y: {"y": None}, "y is missing"),
    (lambda X, y: {"y": X}, "one value per row"),
    (lambda X, y: {"X": X[None]}, "must be a matrix"),
    (lambda X, y: {"X": pd.DataFrame(X), "y": pd.Series(y)[::-1]}, "different pandas indexes"),
    (lambda X, y: {"X": pd.DataFrame(X, columns=list("aab"))}, "more than one column named 'a'"),
    (lambda X, y: {"X": pd.DataFrame(X).assign(b=with_value(y, np.nan))}, "2 in column 'b'"),
    (lambda X, y: {"X": pl.DataFrame({"b": [None, *y[1:]]})}, "1 in column 'b'"),
    (lambda X, y: {"X": np.ma.masked_less(X, -5)}, "NaN.*column 'x1'"),
    (lambda X, y: {"y": with_value(y, np.inf, 3), "missing": "drop"}, "3 in y"),
    (lambda X, y: {"weights": with_value(y * y, np.nan)}, "2 in weights"),
    (lambda X, y: {"offset": with_value(y, -np.inf)}, "2 in offset"),
    (lambda X, y: {"weights": with_value(y * y, -1)}, "weights must not be negative, but row 0"),
    (lambda X, y: {"weights": 0 * y}, "weight of zero"),
    (lambda X, y: {"X": X * 1e200}, "too large"),
    (lambda X, y: {"X": pd.DataFrame(X).assign(g="a")}, "'g'.*formula"),
    (lambda X, y: {"X": pd.DataFrame(X).assign(g=pd.Timestamp(0))}, "'g'.*formula"),
    (lambda X, y: {"X": pd.DataFrame(X).assign(g=pd.Categorical([1, 2] * 100))}, "'g'.*formula"),
    (lambda X, y: {"X": pl.DataFrame({"g": ["a"] * 200})}, "'g'.*formula"),
    (lambda X, y: {"X": X + 1j}, "not real numbers"),
    (lambda X, y: {"X": np.c_[X, X[:, 0]], "prior": pr.Flat()}, "'x0', 'x3' are constant, duplicates"),
    (lambda X, y: {"X": np.c_[X, 0 * y + 0.1], "prior": pr.Flat()}, "'x3' is constant"),
    (lambda X, y: {"X": X[:3], "y": y[:3], "prior": pr.Flat()}, "4 coefficients from 3 rows"),
    (lambda X, y: {"prior": {"age": pr.Flat()}}, "'age'.*'x0', 'x1', 'x2'"),
    (lambda X, y: {"prior": pr.Normal(scale=[1, 2])}, "3 columns"),
    (lambda X, y: {"prior": dist.Gumbel(0, 1)}, "pr.Normal"),
    (lambda X, y: {"intercept_prior": pr.Flat(), "fit_intercept": False}, "without an intercept"),
    (lambda X, y: {"family": "gausian"}, "'gaussian', 'student_t'"),
    (lambda X, y: {"guide": "map"}, "'auto', 'delta', 'normal'"),
    (lambda X, y: {"device": "gpu"}, "'auto', 'cpu', 'cuda'"),
    (lambda X, y: {"dtype": torch.int64}, "float64"),
    (lambda X, y: {"draws": 0}, "draws"),
    (lambda X, y: {"y": ["a", "b"] * 100}, "family='bernoulli'"),
    (lambda X, y: {"y": list("abcd") * 50, "family": "bernoulli"}, "two classes.*'a', 'b', 'c', 'd'"),
    (lambda X, y: {"y": [0, 1, 2, 1] * 50, "family": "bernoulli"}, "0 or 1.*row 2"),
    (lambda X, y: {"y": [1, -1] * 100, "family": "poisson"}, "whole number.*row 1"),
    (lambda X, y: {"y": [1, 0.5] * 100, "family": "negative_binomial"}, "whole number.*row 1"),
    (lambda X, y: {"y": [0.5, 0] * 100, "family": "beta"}, "strictly between 0 and 1"),
    (lambda X, y: {"y": [0.5, 0] * 100, "family": "gamma"}, "positive"),
    (lambda X, y: {"y": [1, 3] * 100, "family": "binomial", "trials": 2}, "exceed its trials"),
    (lambda X, y: {"y": [1, 3] * 100, "family": "binomial"}, "need trials"),
    (lambda X, y: {"y": ["a", np.nan] * 100, "family": "bernoulli"}, "100 in y"),
    (lambda X, y: {"X": y > 0, "y": 0 * y, "family": "binomial", "trials": y > 0, "prior": pr.Flat()}, "is constant"),
    (lambda X, y: {"trials": 2}, "takes no trials"),
    (lambda X, y: {"y": [1, 3] * 100, "family": "poisson", "offset": 1e4 * X[:, 0]}, "pass its logarithm"),
]


@pytest.mark.parametrize(("change", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_named(linear, change, message):
    X, y = linear
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit(**{"X": X, "y": y} | change(X, y))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pr.Normal(2.0), "ambiguous"),
        (lambda: pr.Laplace(scale=-1), "positive"),
        (lambda: pr.Normal(scale="lern"), "'learn'"),
        (lambda: pr.Normal(scale=dist.Normal(0, 1)), "only positive"),
        (lambda: pr.families.Gaussian(sigma=torch.distributions.HalfNormal(1)), "pyro.distributions"),
        (lambda: pr.families.Gaussian(sigma=0), "positive"),
        (lambda: pr.families.Gaussian(sigma=pr.Normal()), "a Pyro distribution"),
        (lambda: pr.families.Bernoulli(link="log"), "'logit', 'probit', 'cloglog'"),
    ],
)
def test_bad_prior_or_family_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize(("rows", "columns", "draws"), [(1, 1, 4000), (50, 0, 4000), (50, 1, 1), (3, 3, 3), (9, 1, 77)])
def test_smallest_shapes(linear, rows, columns, draws):
    X, y = linear[0][:rows, :columns], linear[1][:rows]
    fit = pr.fit(X, y, draws=draws, seed=0)
    assert len(fit.draws) == fit.to_arviz().posterior["sigma"].size == draws
    assert fit.coef.shape == (columns,)
    np.testing.assert_allclose(fit.predict(X), fit.intercept + X @ fit.coef)
    assert fit.predict(X).mean() == pytest.approx(y.mean(), abs=0.1 * abs(y).mean())
