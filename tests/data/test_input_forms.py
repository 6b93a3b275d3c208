"""Series, records, masks and gaps; counts with rounding errors; and the other spellings of a call's arguments."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import estimates, maximum_likelihood

import pyro_regression as pr


@pytest.mark.parametrize("name", [0, 2, "x"])
def test_a_series_is_the_column_of_a_fit_that_has_one(linear, name):
    X, y = linear
    fit, new = maximum_likelihood(pd.DataFrame({name: X[:, 0]}), y), np.arange(4.0)
    for series in (pd.Series(new), pd.Series(new, name=name), pd.Series(new, list("abcx"), name=name)):
        np.testing.assert_allclose(fit.predict(series), np.polyval(np.polyfit(X[:, 0], y, 1), new))


@pytest.mark.parametrize("names", [["a", "b", "c"], [2, 0, 1]])
def test_a_series_is_a_row_by_its_labels(linear, names):
    frame = pd.DataFrame(linear[0], columns=names)
    fit = maximum_likelihood(frame, linear[1])
    np.testing.assert_allclose(fit.predict(frame.iloc[0].iloc[::-1]), fit.predict()[:1])
    for series in (pd.Series([1.0, 2, 3], list("pqr")), pd.Series([1.0, 2, 3], [7, 8, 9]), frame[names[0]]):
        with pytest.raises(ValueError, match="lack columns"):
            fit.predict(series)
    with pytest.raises(ValueError, match="has 3 columns"):
        fit.predict(pd.Series([1.0, 2, 3, 4]))


def test_rows_as_series(survey):
    fit = maximum_likelihood(survey[["x", "z"]], survey.y)
    rows = [survey.loc[0, ["z", "x"]], survey.loc[1]]
    np.testing.assert_allclose(fit.predict(rows), fit.predict()[:2])
    with pytest.raises(ValueError, match=r"lack columns.*'x'"):
        maximum_likelihood(survey[["x"]], survey.y).predict(pd.Series({"z": 1.0}))


def test_a_formula_takes_a_series_as_a_row_or_a_column(survey):
    fit = maximum_likelihood("y ~ x", survey)
    np.testing.assert_allclose(fit.predict(survey.x[:4]), fit.predict()[:4])
    np.testing.assert_allclose(fit.predict(survey.iloc[0]), fit.predict()[:1])


def with_gap(X, mark):
    X = X.astype(object)
    X[0, 0] = mark
    X[1, 0] = int(X[1, 0])
    return X


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: list(np.ma.masked_equal(X, -999)),
        lambda X: tuple(np.ma.masked_equal(X.astype(int), -999)),
        lambda X: pd.DataFrame(X).replace(-999, pd.NA),
        lambda X: pd.DataFrame(with_gap(X, pd.NA)),
        lambda X: with_gap(X, pd.NA),
        lambda X: with_gap(X, pd.NA).tolist(),
        lambda X: np.ma.array(np.rec.fromarrays(X.T), mask=[tuple(row) for row in X == -999]),
    ],
)
def test_every_mark_of_a_gap_is_a_missing_value(linear, convert):
    X, y = (10 * linear[0]).round(), linear[1]
    X[0, 0] = -999
    fit = maximum_likelihood(convert(X), y, missing="drop")
    np.testing.assert_allclose(estimates(fit), sm.OLS(y[1:], sm.add_constant(X[1:])).fit().params)
    with pytest.raises(ValueError, match="1 in column"):
        pr.fit(convert(X), y)


def test_gaps_in_the_response_and_in_a_formula(survey):
    holed = survey.astype(object)
    holed.loc[0, "y"] = holed.loc[1, "x"] = holed.loc[2, "g"] = holed.loc[3, "count"] = pd.NA
    fit = maximum_likelihood("y ~ np.log(x) + g + count", holed, missing="drop")
    np.testing.assert_allclose(fit.predict(), smf.ols("y ~ np.log(x) + g + count", survey[4:]).fit().fittedvalues)
    for y in (holed.y, holed.y.tolist(), list(np.ma.array(survey.y, mask=survey.index == 0))):
        assert len(maximum_likelihood(survey.x, y, missing="drop").predict()) == 299


def test_record_arrays(survey):
    records = survey.to_records(index=False, column_dtypes={"g": "S1"})
    for fit, formula in [
        (maximum_likelihood("y ~ x + g", records), "y ~ x + g"),
        (maximum_likelihood(records[["z", "x"]], records["y"]), "y ~ z + x"),
    ]:
        expected = smf.ols(formula, survey).fit().fittedvalues
        np.testing.assert_allclose(fit.predict(records), expected)
        np.testing.assert_allclose(fit.predict(records[0]), expected[:1])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_counts_within_rounding_are_whole(dtype, family):
    x, counts = np.arange(5.0), np.array([7, 14, 28, 55, 57.0])
    rounded = (counts / 100).astype(dtype).astype(float) * 100
    before = rounded.copy()
    exact, close = (
        {"trials": trials} if family == "binomial" else {} for trials in (counts[-1:].repeat(5), rounded[-1])
    )
    expected = estimates(maximum_likelihood(x, counts, family=family, **exact))
    np.testing.assert_array_equal(estimates(maximum_likelihood(x, rounded, family=family, **close)), expected)
    streamed = maximum_likelihood([(x[:, None], rounded, close)], family=family)
    np.testing.assert_allclose(estimates(streamed), expected, rtol=1e-6)
    np.testing.assert_array_equal(rounded, before)


@pytest.mark.parametrize("count", [7.001, 1e9 + 0.01, -0.001])
def test_a_real_fraction_is_not_a_count(count):
    with pytest.raises(ValueError, match="whole number"):
        pr.fit([0, 1, 2], [1, count, 3], family="poisson")


@pytest.mark.parametrize(
    ("family", "advice"),
    [("poisson", "offset="), ("negative_binomial", "offset="), ("binomial", "trials=n"), ("bernoulli", "trials=n")],
)
def test_rates_with_weights_are_shown_the_spelling(survey, family, advice):
    with pytest.raises(ValueError, match=advice):
        pr.fit("count / n ~ x", survey.assign(n=survey["count"] + 2), family=family, weights="n")


def test_data_and_link_as_keywords(survey):
    options = {"data": survey, "family": "bernoulli", "link": "probit"}
    peer = sm.Probit(survey.flag, sm.add_constant(survey.x)).fit(disp=0)
    model = pr.make_model("flag ~ x", prior=pr.Flat(), **options)
    for fit in (
        maximum_likelihood("flag ~ x", **options),
        pr.run_svi(model, pr.make_guide(model, "delta"), data=survey),
        pr.run_svi(model, pr.make_guide(model, "delta"), "flag ~ x", data=survey),
    ):
        np.testing.assert_allclose(estimates(fit), peer.params, atol=1e-5)
    path = pr.fit_path("flag ~ x", alphas=[1e-9], cv=None, **options)
    assert path.coefs["x"].item() == pytest.approx(peer.params["x"], abs=1e-5)


def test_arguments_in_conflict_are_named(survey):
    with pytest.raises(TypeError, match="both after it and as data="):
        pr.fit("y ~ x", survey, data=survey)
    with pytest.raises(TypeError, match="data= is the frame of a formula"):
        pr.fit(survey[["x"]], survey.y, data=survey)
    with pytest.raises(TypeError, match="a formula and then a frame"):
        pr.fit(survey, "y ~ x")
    with pytest.raises(ValueError, match="'cloglog', but link='probit'"):
        pr.fit("flag ~ x", survey, family=pr.families.Bernoulli(link="cloglog"), link="probit")
    with pytest.raises(ValueError, match="Gaussian has no link 'probit'"):
        pr.fit("y ~ x", survey, link="probit")


def test_named_tuples_dicts_and_polars_series_are_matched_by_name(survey):
    fit, swapped = maximum_likelihood(survey[["x", "z"]], survey.y), survey[["z", "x"]][:2]
    rows = list(swapped.itertuples(index=False))
    np.testing.assert_allclose(fit.predict(rows), fit.predict()[:2])
    np.testing.assert_allclose(fit.predict(rows[0]), fit.predict()[:1])
    np.testing.assert_allclose(fit.predict(swapped.to_dict("records")), fit.predict()[:2])
    with pytest.raises(ValueError, match=r"lack columns.*'z'"):
        fit.predict(pl.Series("x", [1.0, 2.0]))
