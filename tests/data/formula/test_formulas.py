"""Formulas against statsmodels, and each of formulaic's traps."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import pyro_regression as pr

FULL = "y ~ np.log(x) + C(g) * z + poly(t, 3) + bs(u, df=5)"


def least_squares(formula, frame, **options):
    return pr.fit(formula, frame, prior=pr.Flat(), guide="delta", **options)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (FULL, FULL.replace("poly(t, 3)", "t + I(t**2) + I(t**3)")),
        ("y ~ 0 + g + g:x", None),
        ("y ~ (x + z + flag)**2", None),
        ("y ~ C(g, Treatment('b')) + C(flag, Sum) + center(x) + I(z > 2)", None),
        ("np.exp(y) ~ cr(u, df=4)", "np.exp(y) ~ cr(u, df=4, constraints='center')"),
        ("y ~ . - count - exposure", "y ~ x + z + t + u + g + flag"),
        ("y ~ 1", None),
    ],
)
def test_predictions_equal_statsmodels(survey, ours, theirs):
    fit, peer = least_squares(ours, survey), smf.ols(theirs or ours, survey).fit()
    assert len(fit.coef) + fit.model.has_intercept == len(peer.params)
    np.testing.assert_allclose(fit.predict(), peer.fittedvalues, atol=1e-8)
    for rows in (slice(5, 6), slice(0, 40)):
        np.testing.assert_allclose(fit.predict(survey[rows].drop(columns="y")), peer.fittedvalues[rows], atol=1e-8)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"g": object}).set_axis([7] * len(frame)),
        lambda frame: frame.astype({"g": pd.CategoricalDtype(["unused", "a", "b", "c"])}),
        lambda frame: frame.to_dict("list"),
    ],
)
def test_every_kind_of_frame_gives_the_same_fit(survey, convert):
    expected, fit = (least_squares(FULL + " + flag", frame) for frame in (survey, convert(survey)))
    pd.testing.assert_series_equal(fit.coef, expected.coef)
    np.testing.assert_allclose(expected.predict(convert(survey)), fit.predict(survey))


def test_awkward_names(survey):
    names = {"x": "prix en $ / é", "z": "C", "t": "sigma", "u": "np", "g": "a:b", "y": "my y", "exposure": "hours (h)"}
    formula = "`my y` ~ np.log(`prix en $ / é`) + C(`a:b`) * C + np.exp(`sigma`) + np"
    fit = least_squares(formula, survey.rename(columns=names), weights="hours (h)")
    expected = least_squares("y ~ np.log(x) + C(g) * z + np.exp(t) + u", survey, weights="exposure")
    np.testing.assert_allclose(fit.coef, expected.coef)
    assert {"np.log(`prix en $ / é`)", "C(`a:b`)[T.b]:C", "np"} <= set(fit.coef.index)
    assert list(least_squares("y ~ a.b + é", survey.rename(columns={"x": "a.b", "z": "é"})).coef.index) == ["a.b", "é"]


def test_whole_numbers_do_not_overflow_and_name_their_levels(survey):
    frame = survey.assign(k=np.round(100 * survey.x).astype("int16"), year=2000 + survey.flag)
    fit = least_squares("y ~ I(k**2) + C(year)", frame)
    np.testing.assert_allclose(fit.coef, least_squares("y ~ s + flag", frame.assign(s=frame.k.astype(float) ** 2)).coef)
    assert fit.coef.index[1] == "C(year)[T.2001]"


def test_priors_by_term_and_by_column(survey):
    prior = {"poly(t,3)": pr.Normal(scale=1e-9), "C(g)": pr.Normal(1, 1e-9), "C(g)[T.c]": pr.Normal(2, 1e-9)}
    coef = pr.fit(FULL, survey, prior=prior, guide="delta").coef
    np.testing.assert_allclose(coef.filter(like="poly"), [0, 0, 0], atol=1e-9)
    np.testing.assert_allclose(coef[["C(g)[T.b]", "C(g)[T.c]"]], [1, 2])
    with pytest.raises(ValueError, match=r"'g'.*'C\(g\):z'"):
        pr.fit(FULL, survey, prior={"g": pr.Flat()})


@pytest.mark.parametrize(
    ("formula", "options"), [("count ~ x", {"offset": "np.log(exposure)"}), ("count ~ x + offset(log(exposure))", {})]
)
def test_offset_is_read_from_new_frames(survey, formula, options):
    fit = least_squares(formula, survey, family="poisson", **options)
    peer = smf.glm("count ~ x", survey, family=sm.families.Poisson(), exposure=survey.exposure).fit()
    np.testing.assert_allclose(fit.predict(survey.assign(exposure=2 * survey.exposure)), 2 * peer.fittedvalues)
    np.testing.assert_allclose(fit.predict(survey[["x"]], offset=0), peer.fittedvalues / survey.exposure)
    with pytest.raises(ValueError, match=r"lack.*'exposure'"):
        fit.predict(survey[["x"]])


def test_trials_weights_and_labels(survey):
    frame = survey.assign(n=survey["count"] + 3, answer=np.where(survey.flag, "yes", "no"))
    fit = least_squares("count ~ x", frame, family="binomial", trials="n", weights="exposure")
    expected = least_squares(frame[["x"]], frame["count"], family="binomial", trials=frame.n, weights=frame.exposure)
    np.testing.assert_allclose(fit.predict(frame[["x", "n"]]), expected.predict())
    assert "modelling 'yes'" in str(least_squares("answer ~ x", frame, family="bernoulli"))
    with pytest.raises(ValueError, match="need trials="):
        least_squares("count ~ x", frame, family="binomial", trials=frame.n).predict(frame)


def test_missing_rows_are_dropped_before_anything_is_learned(survey):
    formula, frame = "y ~ np.log(x) + scale(z) + g + bs(u, df=4)", survey.set_axis([0, 1] * 150).assign(unused=np.nan)
    weights = survey.exposure.to_numpy(copy=True)
    frame.iloc[0, frame.columns.get_indexer(["x", "g", "u"])] = -1, "only here", 99
    frame.iloc[1, frame.columns.get_loc("z")] = frame.iloc[2, frame.columns.get_loc("g")] = weights[3] = np.nan
    fit = least_squares(formula, frame, missing="drop", weights=weights)
    pd.testing.assert_series_equal(fit.coef, least_squares(formula, survey[4:], weights=weights[4:]).coef)
    assert "296 rows (4 with missing values dropped)" in str(fit)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\).*poly"),
        ("y ~ z + x**2", r"I\(x\*\*2\).*poly"),
        ("y ~ np.log(x)**2", r"I\(x\*\*2\).*poly"),
        ("y ~ x + (x-1)**2", r"I\(x\*\*2\).*poly"),
        ("y ~ (x/z)**2", r"I\(x\*\*2\).*poly"),
        ("y ~ ordered(g)", "calls ordered"),
        ("y ~ I(x^2)", r"I\(x\*\*2\).*poly"),
        ("x + z", "one response"),
        ("y ~ x ~ z", "one response"),
        ("y ~ (x", "Cannot read"),
        ("y ~ age", "'age', which is not a column.*'exposure'"),
        ("y ~ np.log(survey)", "'survey', which is not a column"),
        ("y ~ np.log(g)", r"Cannot compute np.log\(g\)"),
        ("y ~ np.log(x - 2)", r"\d+ in 'np.log\(x - 2\)'"),
        ("y ~ np.log(count)", r"\d+ in 'np.log\(count\)'"),
        ("y ~ I(holes > 0)", "1 in 'holes'"),
        ("y ~ day", "neither numbers nor text"),
        ("y ~ typed", "pd.to_numeric"),
        ("g ~ x", "needs numbers"),
    ],
)
def test_bad_formula_is_named(survey, formula, message):
    holes, typed = survey.x.where(survey.index > 0), survey.x.astype(str).where(survey.index > 0, "?")
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit(formula, survey.assign(holes=holes, typed=typed, day=pd.Timestamp(0)))


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "d"}, "'g' has the level 'd'"),
        ({"g": 1}, "'g' was a category.*numbers 1"),
        ({"x": "high"}, "'x' was numeric"),
        ({"x": np.nan}, "2 in 'x'"),
        ({"x": np.inf}, "2 in 'x'"),
        ({"g": ["a", None]}, "1 in 'g'"),
    ],
)
def test_bad_new_rows_are_named(survey, frame_of, change, message):
    with pytest.raises(ValueError, match=message):
        least_squares("y ~ x + g", survey).predict(frame_of(survey[:2].assign(**change)))


def test_splines_extend_past_the_training_range(survey):
    fit = least_squares("y ~ bs(u, df=5)", survey)
    inside, outside = fit.predict({"u": survey.u.max() + np.array([0, 1e-4])})
    assert outside == pytest.approx(inside, abs=1e-2)


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "I(x / np.max(x))", "x.rank()", "x.clip(x.quantile(0.01))", "pd.qcut(x, 3)"]
)
def test_terms_that_look_at_other_rows_fit_but_do_not_predict(survey, term):
    fit = least_squares(f"y ~ {term}", survey)
    assert np.corrcoef(fit.predict(), survey.x)[0, 1] > 0.9
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(survey[:3])


def hinge(x, knot):
    return np.maximum(x - knot, 0)


def test_callers_functions_and_settings_are_visible_and_pickle(survey):
    knot = 2.0
    fit = pr.fit("y ~ hinge(x, knot) + pd.cut(z, [0, 2, 4])", survey, prior=pr.Flat(), guide="delta")
    fit = pickle.loads(pickle.dumps(fit))
    expected = least_squares("y ~ h + I(z > 2)", survey.assign(h=hinge(survey.x, knot)))
    np.testing.assert_allclose(fit.predict(survey[:9]), expected.predict()[:9])


def test_three_parts_take_a_formula(survey):
    model, expected = pr.make_model(FULL, survey), pr.fit(FULL, survey, guide="delta")
    for data in [(survey,), (FULL, survey), (model.formula.matrix(survey), survey.y)]:
        np.testing.assert_allclose(pr.run_svi(model, pr.make_guide(model, "delta"), *data).coef, expected.coef)


def test_names_that_formulaic_keeps_for_itself(survey):
    frame = survey[["y", "x", "z", "t"]].set_axis(["y", 0, 1, "Intercept"], axis=1)
    fit = least_squares("y ~ .", frame)
    assert fit.coef.to_dict() == pytest.approx(
        dict(zip(["0", "1", "Intercept"], least_squares("y ~ x + z + t", survey).coef, strict=True))
    )


def test_dot_leaves_out_the_response_and_the_offset(survey):
    assert list(least_squares("center(y) ~ . + offset(log(t))", survey[["y", "x", "t"]]).coef.index) == ["x"]
    with pytest.raises(ValueError, match="both in the formula and an argument"):
        pr.fit("y ~ x + offset(t)", survey, offset=survey.z)


@pytest.mark.parametrize("dtype", [bool, int])
def test_booleans_are_zeros_and_ones(survey, dtype):
    frame = survey.astype({"flag": dtype})
    matrix = pr.make_model("y ~ I(flag + (x > 2)) + I(-flag) + I(~flag & (z > 2))", frame).formula.matrix(frame)
    flag = survey.flag.astype(int)
    np.testing.assert_array_equal(matrix.T, [flag + (survey.x > 2), -flag, (1 - flag) * (survey.z > 2)])


@pytest.mark.parametrize("term", ["scale(np.log(x - 2))", "pd.cut(x, [2, 2.5, 3])"])
def test_gaps_that_a_transform_makes_are_missing_values(survey, term):
    fit = pr.fit(f"y ~ {term}", survey, missing="drop", guide="delta")
    np.testing.assert_allclose(fit.coef, pr.fit(f"y ~ {term}", survey[survey.x > 2], guide="delta").coef)
    with pytest.raises(ValueError, match="NaN"):
        fit.predict({"x": 1.0})


def test_large_identifiers_stay_apart_and_a_lone_level_is_named(survey):
    assert len(least_squares("y ~ C(k)", survey.assign(k=10**17 + survey.index % 3)).coef) == 2
    with pytest.warns(pr.RegressionWarning, match="'g' has only one level"):
        pr.fit("y ~ x + g", survey.assign(g="a"))


def test_weights_may_look_at_other_rows(survey):
    assert least_squares("y ~ x", survey, weights="t / t.mean()").predict({"x": 1}).shape == (1,)
