"""lme4's syntax, and ids as users hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pyro
import pyro.distributions as dist
import pytest

import pyro_regression as pr


def point(formula, frame, **options):
    return pr.fit(formula, frame, guide="delta", **options)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1|g)", "sd[intercept|g]"),
        ("(x|g)", "sd[intercept|g] sd[x|g] corr[intercept,x|g]"),
        ("(1 + x | g)", "sd[intercept|g] sd[x|g] corr[intercept,x|g]"),
        ("(0 + x|g)", "sd[x|g]"),
        ("(x - 1|g)", "sd[x|g]"),
        ("(x||g)", "sd[intercept|g] sd[x|g]"),
        ("(0 + x|g) + (1|g)", "sd[intercept|g] sd[x|g]"),
        ("(f||g)", "sd[intercept|g] sd[f[T.q]|g] sd[f[T.r]|g]"),
        ("(0 + f||g)", "sd[f[p]|g] sd[f[q]|g] sd[f[r]|g]"),
        ("(1|g:h)", "sd[intercept|g:h]"),
        ("(1|g/h)", "sd[intercept|g] sd[intercept|g:h]"),
        ("(1|g) + (1|h)", "sd[intercept|g] sd[intercept|h]"),
    ],
)
def test_terms_have_their_sds_and_correlations(grouped, terms, names):
    grouped["f"] = np.resize(list("pqr"), len(grouped))
    layout = pr.make_model(f"y ~ {terms} + x", grouped).layout
    assert [each.name for each in layout.reported] == ["intercept", "coef", *names.split(), "sigma"]


def test_a_dot_leaves_out_the_ids(grouped):
    assert pr.make_model("y ~ . + (1|g) + (1|h)", grouped).features == ("x",)


@pytest.mark.parametrize(
    "recode",
    [
        lambda g: g.astype(float),
        lambda g: g.astype("Int64"),
        lambda g: g + 2**60,
        lambda g: "id " + g.astype("string"),
        lambda g: pd.Categorical(g, categories=range(0, 500, 10)),
        lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, "D"),
    ],
)
def test_ids_are_labels_of_any_type(grouped, recode, tmp_path):
    recoded = grouped.assign(g=recode(grouped.g))
    fit = point("y ~ x + (1|g)", recoded)
    assert "g (8 levels)" in str(fit)
    fit.save(tmp_path / "fit.nc")
    expected = point("y ~ x + (1|g)", grouped).predict()[::-1]
    np.testing.assert_allclose(pr.load(tmp_path / "fit.nc").predict(recoded[::-1]), expected)


def test_a_whole_float_is_that_id_and_polars_is_as_pandas(grouped):
    fit = point("y ~ x + (1|g) + (1|h)", pl.DataFrame(grouped.to_dict("list")))
    np.testing.assert_allclose(fit.predict(grouped.astype({"g": float})), fit.predict())


def test_tuples_as_ids_are_refused_before_they_are_saved(grouped, tmp_path):
    fit = point("y ~ (1|g)", grouped.assign(g=list(zip(grouped.g, grouped.h, strict=True))))
    with pytest.raises(ValueError, match="tuples"):
        fit.save(tmp_path / "fit.nc")


def test_nested_levels_are_observed_pairs(rng):
    rooms = pd.DataFrame({"school": np.arange(48) // 12, "room": 1 + np.arange(48) % 2, "y": rng.normal(size=48)})
    assert "school (4 levels), school:room (8 levels)" in str(point("y ~ (1|school/room)", rooms))
    pairs = rooms.assign(a=["a:b", "a"] * 24, b=["c", "b:c"] * 24)
    assert point("y ~ (1|a:b)", pairs).group_effects().index.nunique() == 2


@pytest.mark.parametrize(("column", "value", "message"), [("g", "10", "'10'.*10"), ("h", "A ", "'A '.*'a'")])
def test_a_near_miss_is_no_new_level(grouped, column, value, message):
    fit = point("y ~ (1|g) + (1|h)", grouped)
    with pytest.raises(ValueError, match=message):
        fit.predict(grouped[:1].assign(**{column: value}))


def test_a_missing_id_is_no_level(grouped):
    holes = grouped.assign(h=grouped.h.where(grouped.index > 2))
    with pytest.raises(ValueError, match="3 in 'h'"):
        point("y ~ (1|h)", holes)
    fit = point("y ~ (1|h)", holes, missing="drop")
    assert "3 with missing values dropped" in str(fit)
    assert len(fit.group_effects()) == 4
    with pytest.raises(ValueError, match="3 in 'h'"):
        fit.predict(holes)


def test_a_level_whose_rows_all_weigh_nothing_keeps_its_prior(grouped):
    for family, y in [("gaussian", grouped.y), ("poisson", grouped.y.abs().round())]:
        options = {"family": family, "group_prior": pr.Group(sd=0.5), "seed": 0}
        effects = pr.fit("y ~ (1|g) + (1|h)", grouped.assign(y=y), weights=grouped.g != 80, **options).group_effects(
            "g"
        )
        np.testing.assert_allclose(effects.loc[80][["mean", "sd"]], [[0, 0.5]], atol=0.04)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1|one)", {}, "only one level"),
        ("y ~ (1|row)", {}, "single row"),
        ("y ~ (1|g) + (1|g)", {}, "twice"),
        ("y ~ (1|g) + (x|g)", {}, "twice"),
        ("y ~ (1|g:h) + (1|h:g)", {}, "twice"),
        ("y ~ x + 1|g", {}, "brackets"),
        ("y ~ x:(1|g)", {}, "group"),
        ("y ~ (1|school)", {}, "'school', which is not a column"),
        ("y ~ (s(x)|g)", {}, r"s\(x, by=C\(g\)\)"),
        ("y ~ (1|mixed)", {}, "both as text and not"),
        ("y ~ x", {"group_prior": pr.Group()}, "without group effects"),
        ("y ~ (1|g)", {"group_prior": {"h": pr.Group()}}, "'h'.*'g'"),
        ("y ~ (1|g)", {"group_prior": dist.HalfNormal(1.0)}, r"pr.Group\(sd="),
        ("y ~ (x|g)", {"group_prior": pr.Group(sd=[1.0])}, "'intercept', 'x'"),
        ("y ~ (1|two)", {"group_prior": pr.Group(sd=pr.Flat())}, "improper"),
    ],
)
def test_bad_models_are_refused(grouped, formula, options, message):
    frame = grouped.assign(one="a", row=grouped.index, two=grouped.index % 2, mixed=[1, "1", 2] * 40)
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit(formula, frame, **options)


@pytest.mark.parametrize(
    "arguments", [{"sd": -1.0}, {"sd": dist.Normal(0.0, 1.0)}, {"sd": "learn"}, {"lkj": 0}], ids=str
)
def test_bad_group_priors_are_refused(arguments):
    with pytest.raises((ValueError, TypeError), match="Group's"):
        pr.Group(**arguments)


def test_one_poisson_row_per_level_is_fine(rng):
    frame = pd.DataFrame({"row": range(300), "y": rng.poisson(np.exp(rng.normal(2, 0.6, 300)))})
    assert point("y ~ (1|row)", frame, family="poisson").summary().iloc[1, 0] == pytest.approx(0.6, abs=0.07)


def test_what_has_no_group_effects_says_so(grouped):
    model = pr.make_model("y ~ x + (1|g)", grouped)
    X = model.formula.matrix(grouped).to_numpy()
    with pytest.raises(ValueError, match="path"):
        pr.fit_path("y ~ x + (1|g)", grouped)
    with pytest.raises(ValueError, match="frame in memory"):
        pr.run_svi(model, pr.make_guide(model), [(X, grouped.y.to_numpy())])
    with pytest.raises(ValueError, match="marginal likelihood"):
        pr.run_svi(model, pr.make_guide(model, "delta"), grouped, optim=pyro.optim.Adam({}))
    with pytest.raises(ValueError, match="levels that the model was not made with"):
        model.formula.matrix(grouped.assign(g=5))
    with pytest.raises(ValueError, match=r"\(1 \| h\)"):
        point("y ~ h", grouped).predict({"h": ["z"]})


def test_too_many_crossed_levels_are_refused(rng):
    frame = pd.DataFrame({"a": np.arange(60_000) // 3, "b": np.arange(60_000) % 12_000, "y": rng.normal(size=60_000)})
    with pytest.raises(ValueError, match=r"'b', which cross it.*limit is 10,000"):
        pr.fit("y ~ (1|a) + (1|b)", frame)
