"""What a formula takes from the line that calls it, and what happens when that changes."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch

import pyro_regression as pr
from pyro_regression.data.formula.record import formula_record

SETTINGS = {"knot": 2.0}


def model_seeing(names, formula, frame):
    return eval("pr.make_model(formula, frame)", names | {"pr": pr, "formula": formula, "frame": frame})


def hinge(x):
    return np.maximum(x - SETTINGS["knot"], 0)


@pytest.mark.parametrize("name", ["scale", "center", "log", "bs", "poly", "factor"])
@pytest.mark.parametrize("function", [lambda x: x / 1000, np.log2])
def test_the_callers_function_wins(survey, name, function):
    model = model_seeing({name: function}, f"y ~ {name}(x)", survey)
    np.testing.assert_allclose(model.formula.matrix(survey[:3]).iloc[:, 0], function(survey.x[:3]))


def test_an_own_scale_is_not_taken_for_a_safe_one(survey, tmp_path):
    def scale(x):
        return x / x.max()

    fit = pr.fit("y ~ scale(x)", survey, guide="delta")
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(survey[:3])
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.save(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    "names",
    [
        {"log": np.log, "poly": np.poly},
        {"log": math.log},
        {"log": torch.log},
        {"scale": 2.5, "log": [], "poly": 3, "Sum": 7, "C": lambda n, k: 0},
    ],
)
def test_namesakes_leave_a_formula_as_it_is(survey, names):
    text = "y ~ log(x) + scale(z) + poly(t, 2) + C(g, Sum) + abs(u)"
    formula, expected = (model_seeing(each, text, survey).formula for each in (names, {}))
    pd.testing.assert_frame_equal(formula.matrix(survey), expected.matrix(survey))
    assert formula_record(formula) == formula_record(expected)


def test_a_number_and_a_function_may_share_a_name(survey):
    matrix = model_seeing({"center": 3}, "y ~ I(center * center(x))", survey).formula.matrix(survey)
    np.testing.assert_allclose(matrix.iloc[:, 0], 3 * (survey.x - survey.x.mean()))


def test_settings_are_kept_as_they_were(survey):
    doses, edges, cuts = {"a": 1, "b": 2, "c": 5}, np.array([1.5, 2.5]), {"x": [2.0]}
    fit = pr.fit("y ~ g.map(doses) + np.digitize(z, edges) + I(x > cuts['x'][0])", survey, guide="delta")
    doses["c"] = edges[0] = cuts["x"][0] = 0
    np.testing.assert_allclose(fit.predict(survey), fit.predict())


@pytest.mark.parametrize("term", ["hinge(x)", "step(x)", "dose(g)", "dose_of(g, x)", "functions['step'](x)"])
def test_a_function_that_has_changed_is_refused(survey, term, monkeypatch):
    monkeypatch.setitem(SETTINGS, "knot", 2.0)
    names = {"hinge": hinge, "step": lambda x: x > SETTINGS["knot"]}
    names["dose"] = lambda g: g.map({"a": 0, "b": 1, "c": SETTINGS["knot"]})
    pairs = set(zip(survey.g, survey.x, strict=True))

    def dose_of(g, x):
        if not pairs.issuperset(zip(g, x, strict=True)):
            raise KeyError("no such row")
        return x * SETTINGS["knot"]

    formula = model_seeing(names | {"functions": names, "dose_of": dose_of}, f"y ~ {term}", survey).formula
    before = formula.matrix(survey[:1])
    SETTINGS["knot"] = 2.05
    with pytest.raises(ValueError, match="no longer gives the values"):
        formula.matrix(survey[:1])
    SETTINGS["knot"] = 2.0
    pd.testing.assert_frame_equal(formula.matrix(survey[:1]), before)


def test_a_pickled_model_notices_a_change_but_holds_no_measurement(survey, monkeypatch):
    contents = pickle.dumps(pr.make_model("y ~ hinge(x)", survey))
    assert not any(value.tobytes() in contents for value in survey.x.to_numpy())
    monkeypatch.setitem(SETTINGS, "knot", 2.5)
    with pytest.raises(ValueError, match="'hinge', or something that it reads"):
        pickle.loads(contents).formula.matrix(survey)


def test_a_function_that_works_in_place_leaves_the_other_terms_alone(survey):
    def squared(x):
        x **= 2
        return x

    matrix = pr.make_model("y ~ squared(x) + x", survey).formula.matrix(survey)
    np.testing.assert_allclose(matrix.T, [survey.x**2, survey.x])


@pytest.mark.parametrize("kind", [np.array, pd.Series, pd.Index, list])
def test_knots_may_be_an_array(survey, kind):
    knots, degree = kind([1.5, 2.5]), np.int64(2)  # noqa: F841
    fit = pr.fit("y ~ bs(u, knots=knots, degree=degree)", survey, prior=pr.Flat(), guide="delta")
    peer = smf.ols("y ~ bs(u, knots=[1.5, 2.5], degree=2)", survey).fit()
    np.testing.assert_allclose(fit.predict(survey[:2]), peer.fittedvalues[:2])


@pytest.mark.parametrize("stray", [np.ones(300), pd.Series(np.ones(300)), pd.Series(np.ones(200))])
def test_a_stray_array_is_not_a_column(survey, stray):
    with pytest.raises(ValueError, match="'stray', which is not a column"):
        pr.fit("y ~ I(x * stray)", survey)
