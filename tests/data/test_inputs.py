"""Data as users hold it gives the clean answer, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
import torch
from helpers import conjugate, estimates, fit_conjugate, simulate
from pyro.infer import Predictive

import pyro_regression as pr


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


FORMS = {
    "column y": lambda X, y: (X, y[:, None]),
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "ints": lambda X, y: (X.astype("int16"), y.astype("uint8")),
    "float32": lambda X, y: (X.astype("float32"), y.astype("float32")),
    "big-endian": lambda X, y: (X.astype(">f8"), y.astype(">f8")),
    "objects": lambda X, y: (X.astype(object), y.astype(object)),
    "read-only": lambda X, y: (read_only(X), read_only(y)),
    "reversed": lambda X, y: (X[::-1].copy()[::-1], y[::-1].copy()[::-1]),
    "Fortran": lambda X, y: (np.asfortranarray(X), y),
    "with grad": lambda X, y: (torch.tensor(X, requires_grad=True), torch.tensor(y, requires_grad=True)),
    "nullable": lambda X, y: (pd.DataFrame(X).astype({0: "Int64", 1: "boolean"}), pd.Series(y, dtype="Float64")),
    "arrow": lambda X, y: (pd.DataFrame(X).astype("double[pyarrow]"), pd.DataFrame(y)),
    "polars": lambda X, y: (pl.DataFrame({"a": X[:, 0].astype(int), "b": X[:, 1] > 0}), pl.Series(y)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_every_form_of_the_data_gives_the_same_fit(rng, form, family):
    X = np.column_stack([rng.integers(0, 9, 300), rng.integers(0, 2, 300)]).astype(float)
    y = rng.poisson(1 + X[:, 0]).astype(float)
    before = X.copy(), y.copy()
    fit, clean = (pr.fit(*data, family=family, seed=0) for data in (FORMS[form](X, y), before))
    np.testing.assert_allclose(fit.draws, clean.draws, atol=1e-9)
    np.testing.assert_allclose(fit.predict(FORMS[form](X, y)[0]), clean.predict(X))
    np.testing.assert_array_equal(np.column_stack([X, y]), np.column_stack(before))


@pytest.mark.usefixtures("common_noise")
def test_raw_units_give_the_tidy_fit_rescaled(linear):
    X, y = linear
    units = np.array([1e-6, 1e9, 86400])
    tidy, raw = pr.fit(X, y, seed=0), pr.fit(X * units + [0, 0, 1.7e9], 3e5 + 100 * y, seed=0)
    np.testing.assert_allclose(raw.draws.iloc[:, 1:] * np.r_[units, 1] / 100, tidy.draws.iloc[:, 1:], atol=1e-6)


def test_default_priors_leave_clear_effects_alone(rng):
    year, group, noise = rng.integers(1990, 2015, 300), rng.integers(0, 2, 300), rng.standard_normal(300)
    for X, y, fit_intercept in [
        (np.c_[year, group, year * group], 0.2 * (year - 2000) * group + noise, True),
        (np.c_[year, year**2], 0.03 * (year - 2000) ** 2 + noise, True),
        (np.eye(2)[group], 1000 + group + noise, False),
    ]:
        peer = sm.OLS(y, sm.add_constant(X) if fit_intercept else X).fit(method="qr")
        found = estimates(pr.fit(X, y, fit_intercept=fit_intercept, seed=0))[1 - fit_intercept :]
        np.testing.assert_allclose((found - peer.params) / peer.bse, 0, atol=0.1)


def test_default_prior_scales(rng):
    X = np.column_stack([rng.normal(5, 3, 100), rng.random(100) < 0.1])
    y = rng.normal(7, 2, 100)
    inflation = np.diag(np.linalg.inv(np.corrcoef(X.T)))
    expected = 2.5 * y.std() * np.sqrt(inflation) / [X[:, 0].std(), 1]
    for prior in (pr.Normal(), pr.Laplace()):
        np.testing.assert_allclose(pr.make_model(X, y, prior=prior).coef_prior.distribution().stddev, expected)
    assert "more columns than half the rows" in str(pr.make_model(rng.random((10, 6)), y[:10]))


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
    (lambda X, y: {"prior": dist.Normal(0, 1)}, "pr.Normal"),
    (
        lambda X, y: {"prior": {"x0": pr.Normal(scale="learn"), "x1": pr.Normal(scale=dist.HalfNormal(1))}},
        "one learned",
    ),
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


def test_missing_rows_are_dropped_by_position(linear):
    X, y = linear
    frame = pd.DataFrame(X, index=[0, 1] * 100)
    frame.iloc[0, 1] = np.nan
    fit = pr.fit(frame, pd.Series(np.where(np.arange(200) == 1, np.nan, y), frame.index), missing="drop", seed=0)
    np.testing.assert_allclose(fit.draws, pr.fit(X[2:], y[2:], seed=0).draws)
    assert "198 rows (2 with missing values dropped)" in str(fit)


@pytest.mark.parametrize("rows", [4, 200])
def test_aliased_columns_get_a_wide_posterior_and_a_warning(linear, rows):
    X, y = (values[:rows] for values in linear)
    X = np.column_stack([X, X[:, 0], np.ones(rows)])
    with pytest.warns(pr.RegressionWarning, match="'x0', 'x3', 'x4'"):
        fit = fit_conjugate(X, y, 1.0, 2.0)
    mean, covariance = conjugate(X, y, 1.0, 2.0)
    np.testing.assert_allclose(estimates(fit), mean, atol=1e-8)
    np.testing.assert_allclose(fit.draws.std(), np.sqrt(np.diag(covariance)), rtol=0.05)


@pytest.mark.filterwarnings("ignore:The column")
@pytest.mark.parametrize(("rows", "columns", "draws"), [(1, 1, 4000), (50, 0, 4000), (50, 1, 1), (3, 3, 3), (9, 1, 77)])
def test_smallest_shapes(linear, rows, columns, draws):
    X, y = linear[0][:rows, :columns], linear[1][:rows]
    fit = pr.fit(X, y, draws=draws, seed=0)
    assert len(fit.draws) == fit.to_arviz().posterior["sigma"].size == draws
    assert fit.coef.shape == (columns,)
    np.testing.assert_allclose(fit.predict(X), fit.intercept + X @ fit.coef)
    assert fit.predict(X).mean() == pytest.approx(y.mean(), abs=0.1 * abs(y).mean())


@pytest.mark.parametrize("guide", ["auto", "delta"])
@pytest.mark.parametrize("truth", [[4, 1, 2, 3], [3e5, 0, 0, 0], [0, 0, 0, 0]])
def test_perfect_fit(linear, guide, truth):
    X, _ = linear
    with pytest.warns(pr.RegressionWarning, match="fits y exactly"):
        fit = pr.fit(X, truth[0] + X @ truth[1:], guide=guide, seed=0)
    np.testing.assert_allclose(estimates(fit), truth, atol=1e-8)
    assert 0 < fit.draws.sigma.max() < 1e-10 * max(truth[0], 1)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("guide", ["auto", "delta"])
def test_separated_classes(linear, link, guide):
    X, _ = linear
    options = {"family": pr.families.Bernoulli(link=link), "guide": guide, "seed": 0}
    assert 3 < pr.fit(X, X[:, 0] > 5, **options).coef["x0"] < 20
    with pytest.raises(ValueError, match=r"separated.*'x0'"):
        pr.fit(X, X[:, 0] > 5, prior=pr.Flat(), **options)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_rare_dummy_without_events(rng, family):
    X, y, _ = simulate(family, rng, rows=2000)
    X, y[:4] = np.column_stack([X, np.arange(2000) < 4]), 0
    fit = pr.fit(X, y, family=family, seed=0)
    assert -5 < fit.coef["x2"] < -1
    torch.manual_seed(0)
    assert Predictive(fit.model, num_samples=50)(torch.tensor(X))["y"].isfinite().all()
    with pytest.raises(ValueError, match=r"separated.*'x2'"):
        pr.fit(X, y, family=family, prior=pr.Flat())


def test_counts_up_to_a_million(rng):
    x = rng.uniform(0, 1, 300)
    y = rng.poisson(np.exp(14 * x))
    peer, fit = (sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(), pr.fit(x, y, family="poisson", seed=0))
    np.testing.assert_allclose((estimates(fit) - peer.params) / peer.bse, 0, atol=0.05)


@pytest.mark.parametrize(
    ("wrap", "modelled"),
    [
        (list, "yes"),
        (lambda y: pd.Series(y, dtype="string"), "yes"),
        (pl.Series, "yes"),
        (lambda y: pd.Categorical(y, ["yes", "unused", "no"]), "no"),
        (lambda y: pl.Series(y, dtype=pl.Enum(["yes", "no"])), "no"),
    ],
)
def test_two_labels(rng, wrap, modelled):
    X, y, _ = simulate("bernoulli", rng)
    labels = np.where(y, "yes", "no")
    fit = pr.fit(X, wrap(labels), family="bernoulli", guide="delta")
    np.testing.assert_allclose(fit.coef, pr.fit(X, labels == modelled, family="bernoulli", guide="delta").coef)
    assert f"modelling '{modelled}'" in str(fit)


@pytest.mark.parametrize(("family", "inverse"), [("gamma", np.exp), ("beta", lambda eta: 1 / (1 + np.exp(-eta)))])
@pytest.mark.parametrize("slope", [0, 0.5])
def test_perfect_fit_under_a_link(linear, family, inverse, slope):
    x = linear[0][:, 2]
    with pytest.warns(pr.RegressionWarning, match="fits y exactly"):
        fit = pr.fit(x, inverse(0.3 + slope * x), family=family, seed=0)
    np.testing.assert_allclose(estimates(fit), [0.3, slope], atol=1e-4)


def test_weights_on_wide_data_are_named_as_the_cause_of_a_perfect_fit(rng):
    with pytest.warns(pr.RegressionWarning, match="weight above 1"):
        pr.fit(rng.standard_normal((8, 30)), rng.standard_normal(8), weights=3, guide="delta")


def test_flat_prior_on_an_open_ended_parameter_is_flagged(rng):
    X, y, _ = simulate("negative_binomial", rng, rows=1000)
    with pytest.warns(pr.RegressionWarning, match="improper"):
        pr.fit(X, y, family=pr.families.NegativeBinomial(shape=pr.Flat()), seed=0)
