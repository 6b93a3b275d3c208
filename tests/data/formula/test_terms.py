"""What a formula's response and terms mean: arithmetic, booleans, whole numbers, dates and R's spellings."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import estimates, maximum_likelihood

import pyro_regression as pr
from pyro_regression.data.formula import Formula
from pyro_regression.data.formula.migration import from_format_1
from pyro_regression.data.formula.record import formula_from, formula_record


@pytest.fixture
def reloaded(tmp_path, pickled_files):
    def reloaded(fit):
        fit.save(tmp_path / "fit.nc", include_data=True)
        return pr.load(tmp_path / "fit.nc")

    return reloaded


@pytest.mark.parametrize(
    "left", ["y - t", "y + t", "y * t", "y / t", "y**2", "-y", "y - 1", "(y - t) / t", "1e-3*y", "np.exp(y) - np.pi"]
)
def test_left_of_the_tilde_is_arithmetic(survey, left, reloaded):
    fit = reloaded(maximum_likelihood(f"{left} ~-1 + x + g", survey))
    np.testing.assert_allclose(fit.predict(survey), smf.ols(f"I({left}) ~ 0 + x + g", survey).fit().fittedvalues)


def test_a_computed_response_takes_any_names_and_stays_out_of_the_dot(survey):
    frame = survey[["y", "t", "u", "x"]].set_axis(["Sepal.Length", "yield", "at ~ rest", "x"], axis=1)
    fit = maximum_likelihood("Sepal.Length - yield * `at ~ rest` ~ .", frame)
    np.testing.assert_allclose(estimates(fit), smf.ols("I(y - t * u) ~ x", survey).fit().params)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y^2 ~ x", r"I\(x\*\*2\)"), ("~ x", "one response"), ("1 ~ x", "one response"), ("cbind(y, x, z) ~ t", "cbind")],
)
def test_bad_response_is_named(survey, formula, message):
    with pytest.raises(ValueError, match=message):
        pr.fit(formula, survey)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("flag", ["flag"]),
        ("flag * x", ["flag", "x", "flag:x"]),
        ("x + flag:x", ["x", "flag:x"]),
        ("0 + flag", ["flag[False]", "flag[True]"]),
        ("flag:x", ["flag[False]:x", "flag[True]:x"]),
        ("0 + g + flag", ["g[a]", "g[b]", "g[c]", "flag"]),
        ("0 + I(z > 2)", ["I(z > 2)[False]", "I(z > 2)[True]"]),
        ("flag:I(z > 2)", ["I(z > 2)", "flag:I(z > 2)[False]", "flag:I(z > 2)[True]"]),
    ],
)
def test_a_boolean_is_a_factor(survey, right, names, reloaded):
    fit = reloaded(maximum_likelihood(f"y ~ {right}", survey))
    expected = smf.ols(f"y ~ {right}", survey).fit().fittedvalues
    assert list(fit.coef.index) == names
    for new in (survey, survey[:1], survey.astype({"flag": int})):
        np.testing.assert_allclose(fit.predict(new), expected[new.index])


@pytest.mark.parametrize(
    "convert",
    [
        lambda columns: columns,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).astype({"b": "boolean"}),
        lambda columns: pd.DataFrame(columns).astype({"b": "bool[pyarrow]"}),
        lambda columns: columns | {"b": np.ma.array([True, *columns["b"][1:]], mask=[1, 0, 0, 0, 0])},
    ],
)
def test_a_boolean_with_a_gap_is_still_a_factor(convert):
    frame = convert({"b": [None, False, False, True, True], "y": [0.0, 9, 11, 19, 21]})
    np.testing.assert_allclose(maximum_likelihood("y ~ 0 + b", frame, missing="drop").coef, [10, 20])


def test_a_constant_boolean_keeps_both_levels(survey):
    with pytest.warns(pr.RegressionWarning, match="'flag'"):
        fit = pr.fit("y ~ flag", survey.assign(flag=False), seed=0)
    seen, unseen = np.diff(fit.predict_interval({"flag": [False, True]}, kind="mean")).ravel()
    assert unseen > 10 * seen
    for value in (2, "True"):
        with pytest.raises(ValueError, match="'flag' was boolean"):
            fit.predict({"flag": value})


def raised(values, power):
    return values**power


@pytest.mark.parametrize(
    ("term", "power"),
    [
        ("I(day.dt.year**3)", 3),
        ("I(day.dt.year**7)", 7),
        ("I(day.dt.year**-1)", -1),
        ("I(day.dt.year * day.dt.year * day.dt.year)", 3),
        ("np.power(day.dt.year, 7)", 7),
        ("np.square(day.dt.year**4)", 8),
        ("day.dt.year.pow(4)", 4),
        ("raised(day.dt.year, 4)", 4),
    ],
)
def test_computed_whole_numbers_do_not_overflow(rng, term, power):
    years = np.arange(2000, 2020)
    frame = pd.DataFrame({"day": pd.to_datetime(years.astype(str), format="%Y"), "y": rng.standard_normal(20)})
    matrix = pr.make_model(f"y ~ {term}", frame).formula.matrix(frame)
    np.testing.assert_allclose(matrix.iloc[:, 0], years.astype(float) ** power)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_arithmetic_on_large_whole_numbers_is_exact_where_it_fits(survey, dtype):
    small = np.arange(300) % 7
    frame = survey.assign(k=(10**17 + small).astype(dtype))
    matrix = pr.make_model("y ~ I(k - 10**17 - 3) + I(k % 2) + I(k * count)", frame).formula.matrix(frame)
    np.testing.assert_allclose(matrix.T, [small - 3, small % 2, 1e17 * survey["count"]])


@pytest.mark.parametrize(
    "convert",
    [
        lambda columns: columns,
        pl.DataFrame,
        lambda columns: columns | {"k": pd.array(columns["k"], "Int64")},
        lambda columns: columns | {"k": pd.array(columns["k"], "int64[pyarrow]")},
        lambda columns: columns | {"k": pd.Series(columns["k"], dtype=object)},
        lambda columns: columns | {"k": [None, *map(Decimal, columns["k"][1:])]},
        lambda columns: columns | {"k": np.ma.masked_equal([0, *columns["k"][1:]], 0)},
    ],
)
def test_large_identifiers_stay_apart_when_one_is_missing(convert, reloaded):
    first = 10**17
    frame = convert({"k": [None, first, first, first + 1, first + 1], "y": [0.0, 9, 11, 19, 21]})
    fit = reloaded(maximum_likelihood("y ~ C(k)", frame, missing="drop"))
    np.testing.assert_allclose(fit.predict({"k": [first + 1, first]}), [20, 10])


def test_identifiers_that_arrive_as_floats_are_flagged(survey):
    with pytest.warns(pr.RegressionWarning, match=r"'C\(k\)'.*Int64"):
        pr.make_model("y ~ C(k)", survey.assign(k=1e17 + 10 * (survey.index % 4)))


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y-%m", "%d %b %Y", "%a, %B %d, %Y", "%b %Y", "%Y-%m-%dT%H:%MZ"],
)
def test_dates_as_text_are_refused(survey, form):
    frame = survey.assign(day=np.tile(pd.date_range("2021-01-15", periods=6, freq="31D").strftime(form), 50))
    with pytest.raises(ValueError, match=r"'day' holds dates.*pd.to_datetime.*C\(day\)"):
        pr.fit("y ~ day", frame)
    assert len(pr.make_model("y ~ C(day)", frame).features) == 5
    assert len(pr.make_model("y ~ day", frame.astype({"day": "category"})).features) == 5


@pytest.mark.parametrize(
    "levels", [["May", "June", "July"], ["1.2.10", "1.2.11", "1.3.12"], ["10-19", "20-29", "30-39"], ["1", "2", "3"]]
)
def test_other_text_is_levels(survey, levels):
    assert len(pr.make_model("y ~ k", survey.assign(k=levels * 100)).features) == 2


@pytest.mark.parametrize(("left", "needs"), [("cbind(count, f)", ["count", "f"]), ("cbind(count, n - count)", ["n"])])
def test_successes_and_failures(survey, left, needs, reloaded):
    frame = survey.assign(f=1 + survey.index % 5, n=survey["count"] + 1 + survey.index % 5)
    fit = reloaded(maximum_likelihood(f"{left} ~ x", frame, family="binomial"))
    peer = smf.glm("count + f ~ x", frame, family=sm.families.Binomial()).fit()
    np.testing.assert_allclose(fit.predict(frame[["x", *needs]]), peer.fittedvalues * frame.n, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(frame[["x"]], trials=1), peer.fittedvalues, rtol=1e-6)
    with pytest.raises(ValueError, match="pass trials="):
        fit.predict(frame[["x"]])
    with pytest.raises(ValueError, match="both in the formula and an argument"):
        pr.fit(f"{left} ~ x", frame, family="binomial", trials="n")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (".^2", "(x + z + k)**2"),
        ("(. - z)**2", "x * k"),
        ("factor(k) * x", "C(k) * x"),
        ("as.factor(k)", "C(k)"),
        ("factor(k, [2, 0, 1])", "C(k)"),
    ],
)
def test_spellings_from_r(survey, ours, theirs, reloaded):
    frame = survey[["y", "x", "z"]].assign(k=survey.index % 3)
    fit = reloaded(maximum_likelihood(f"y ~ {ours}", frame))
    np.testing.assert_allclose(fit.predict(frame), smf.ols(f"y ~ {theirs}", frame).fit().fittedvalues)


@pytest.mark.parametrize(
    "right",
    ["1", "0 + g", "g:flag", "0 + g:flag:x + z", "g * flag * poly(x, 2)", "g:bs(u, df=4)", "C(g, Sum) + C(count):g"],
)
def test_the_width_is_known_before_the_design_is_built(survey, right):
    shapes = []
    rows = Formula.of(f"y ~ {right}", {}, survey, {}).training_rows(
        survey, "raise", lambda *shape: shapes.append(shape)
    )
    assert shapes == [rows.table.source.shape]


def test_too_wide_a_formula_is_refused_before_it_takes_memory(rng):
    frame = pd.DataFrame({"a": np.arange(40_000) % 50, "b": np.arange(40_000) // 800, "y": rng.standard_normal(40_000)})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="40,000 rows and 2,499 columns"):
            pr.fit("y ~ C(a) * C(b)", frame)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * 2499 / 2  # half a byte for each place in the design


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("y - t ~ x", "y ~ x"),
        ("y - 1 ~ x", "y ~ x"),
        ("scale(y) - t ~ x", "scale(y) ~ x"),
        ("`my y` - t ~ . + t:x", "`my y` ~ x + t:x"),
        ("I(y - t) ~ x", "I(y - t) ~ x"),
    ],
)
def test_format_1_keeps_its_response(survey, then, now):
    frame = survey.assign(**{"my y": survey.y})
    formula = pr.make_model(now, frame).formula
    record = {name: value for name, value in formula_record(formula).items() if name not in ("booleans", "parameters")}
    opened = formula_from(from_format_1(record | {"text": then}))
    assert opened.response.factor == formula.response.factor
    assert opened.response.states == formula.response.states
    assert opened.sides == formula.sides


@pytest.mark.parametrize(
    ("term", "advice"), [("I(flag & x > 2)", "brackets"), ("I(x > 2 | flag)", "brackets"), ("log(x, z + 1)", "no base")]
)
def test_r_habits_that_python_reads_otherwise_are_refused(survey, term, advice):
    with pytest.raises(ValueError, match=advice):
        pr.make_model(f"y ~ {term}", survey)


def test_a_boolean_may_arrive_as_a_category(survey):
    fit = maximum_likelihood("y ~ flag", survey)
    np.testing.assert_allclose(fit.predict(survey.astype({"flag": "category"})), fit.predict())
