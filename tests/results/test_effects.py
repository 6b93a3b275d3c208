"""Contrasts and slopes, against statsmodels' marginal effects and against predictions for changed rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from helpers import make_grouped, make_survey, respond
from scipy import sparse, special

import pyro_regression as pr
from pyro_regression.results import variables
from pyro_regression.results.effects import averages

COLUMNS = ["mean", "sd", "median", "lower", "upper", "prob_above"]


@pytest.fixture(scope="module")
def trial():
    rng, size = np.random.default_rng(0), 20_000
    frame = pd.DataFrame({"x": rng.lognormal(0, 0.6, size), "z": rng.standard_normal(size)})
    frame["arm"], frame["g"] = rng.integers(2, size=size), rng.choice(["a", "b", "c"], size)
    eta = 0.6 * np.log(frame.x) + frame.arm * (0.4 + 0.3 * frame.z) - 0.2 * frame.z**2 + 0.3 * (frame.g == "b")
    return frame.assign(y=rng.binomial(1, special.expit(eta)), count=rng.poisson(np.exp(eta)))


@pytest.fixture(scope="module")
def survey():
    return make_survey(np.random.default_rng(0))


@pytest.fixture(scope="module")
def fit(survey):
    return pr.fit("count ~ np.log(x) + g * z + flag + offset(np.log(exposure))", survey, family="poisson", **QUICK)


QUICK = {"guide": "multivariate_normal", "draws": 200, "seed": 0}


def average(fit, frame, weights=None, groups="fitted", **changes):
    return np.average(fit.predict_draws(frame.assign(**changes), "mean", groups=groups), 1, weights)


def assert_summarises(row, draws, rtol=1e-6):
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.5, 0.05, 0.95])]
    np.testing.assert_allclose(np.ravel(row)[:5], expected, rtol=rtol, atol=1e-9)


def assert_agrees(table, estimate, se):
    assert table["mean"].item() == pytest.approx(estimate, abs=0.1 * se)
    assert table["sd"].item() == pytest.approx(se, rel=0.05)


@pytest.mark.parametrize(("family", "peer"), [("bernoulli", smf.logit), ("poisson", smf.poisson)])
def test_agreement_with_statsmodels_marginal_effects(trial, family, peer):
    formula = f"{'y' if family == 'bernoulli' else 'count'} ~ arm + x + z"
    fit = pr.fit(formula, trial, family=family, seed=0)
    margins = peer(formula, trial).fit(disp=0).get_margeff(dummy=True)
    for table, estimate, se in zip(
        [fit.contrast("arm"), fit.slope("x"), fit.slope("z")], margins.margeff, margins.margeff_se, strict=True
    ):
        assert list(table.columns) == COLUMNS
        assert_agrees(table, estimate, se)


def test_agreement_with_the_delta_method_through_transforms_and_interactions(trial):
    formula = "y ~ np.log(x) + arm * z + I(z**2) + g"
    fit, peer = pr.fit(formula, trial, family="bernoulli", seed=0), smf.logit(formula, trial).fit(disp=0)

    def check(table, first, second, scale=1.0):
        def effect(params):
            return (peer.model.predict(params, X2) - peer.model.predict(params, X1)).mean() * scale

        X1, X2 = (smf.logit(formula, frame).exog for frame in (first, second))
        steps = 1e-4 * np.eye(len(peer.params))
        gradient = np.array([effect(peer.params + step) - effect(peer.params - step) for step in steps]) / 2e-4
        assert_agrees(table, effect(peer.params), np.sqrt(gradient @ peer.cov_params() @ gradient))

    check(fit.contrast("arm"), trial.assign(arm=0), trial.assign(arm=1))
    check(fit.slope("x"), trial.assign(x=trial.x - 1e-4), trial.assign(x=trial.x + 1e-4), 5e3)
    treated = trial[trial.arm == 1]
    check(
        fit.slope("z", by="arm").loc[[1]], treated.assign(z=treated.z - 1e-4), treated.assign(z=treated.z + 1e-4), 5e3
    )


@pytest.mark.parametrize("rare", [False, True])
def test_the_regression_on_a_few_draws_is_used_only_where_it_is_right(trial, monkeypatch, rare):
    frame = trial.assign(g=trial.g.mask(rare & (trial.index < 8), "rare"))
    fit = pr.fit("y ~ arm + z + g", frame, family="bernoulli", guide="multivariate_normal", draws=600, seed=0)
    exact, found, by_regression = fit.contrast("arm", by="g"), [], averages._by_regression
    monkeypatch.setattr(averages, "FEW_NUMBERS", 0)
    monkeypatch.setattr(averages, "_by_regression", lambda *given: found.append(by_regression(*given)) or found[0])
    np.testing.assert_array_less((fit.contrast("arm", by="g") - exact).abs().max(axis=1)[:5], 0.05 * exact["sd"])
    assert (found[0] is None) == rare


def test_kinds_thresholds_and_subgroups(fit, survey, monkeypatch):
    monkeypatch.setattr(variables, "CHUNK_NUMBERS", 0)
    table = fit.contrast("g", by="flag", kind="ratio", threshold=2.8)
    assert table.index.tolist() == [(flag, f"{g} vs a") for flag in (False, True) for g in "bc"]
    rows = survey[survey.flag]
    ratio = average(fit, rows, g="b") / average(fit, rows, g="a")
    assert_summarises(table.loc[(True, "b vs a")], ratio)
    assert 0 < table.loc[(True, "b vs a"), "prob_above"] == np.mean(ratio > 2.8) < 1
    assert_summarises(fit.contrast("x", [1, 2.5]), average(fit, survey, x=2.5) - average(fit, survey, x=1))


def test_default_values(fit, survey):
    low, high = np.quantile(survey.x, [0.25, 0.75], method="inverted_cdf")
    pd.testing.assert_frame_equal(fit.contrast("x"), fit.contrast("x", [low, high]))
    assert fit.contrast("flag", data=survey[survey.flag]).index.tolist() == ["True vs False"]
    recoded = pr.fit("y ~ C(g, Treatment('b'))", survey, **QUICK)
    assert recoded.contrast("g").index.tolist() == ["a vs b", "c vs b"]
    np.testing.assert_allclose(recoded.contrast("g")["mean"], recoded.coef)


def test_an_exposure_changes_its_offset(fit, survey):
    assert fit.contrast("exposure", [1, 2], kind="ratio")["mean"].item() == pytest.approx(2)
    assert_summarises(fit.slope("exposure"), average(fit, survey, exposure=1), rtol=1e-4)


def test_subgroups_by_bins_labels_and_columns_of_the_data(fit, survey):
    by_bins = fit.slope("x", by="z")
    lowest = survey.nsmallest(75, "z")
    assert by_bins.index[0] == f"{lowest.z.min():.4g} to {lowest.z.max():.4g}"
    np.testing.assert_allclose(by_bins.iloc[:1], fit.slope("x", data=lowest), rtol=1e-5)
    high = (survey.u > 2).rename("high")
    expected = fit.slope("x", by=["g", "high"], data=survey.assign(high=high)).xs(True, level="high")
    pd.testing.assert_frame_equal(fit.slope("x", by=["g", high]).xs(True, level="high"), expected)
    np.testing.assert_allclose(fit.slope("x", by=survey.g.where(high, "low")).loc[list("abc")], expected)


def test_rows_are_those_fitted_and_count_by_their_weights(survey):
    frame = survey.assign(x=survey.x.mask(survey.index % 7 == 0), w=survey.index % 3).set_axis(survey.index[::-1])
    fit = pr.fit("flag ~ x * g", frame, family="bernoulli", weights="w", missing="drop", **QUICK)
    kept = frame.dropna()
    first, second = (average(fit, kept, kept.w, g=g) for g in "ab")
    table = fit.contrast("g", ["a", "b"], kind="odds_ratio")
    assert_summarises(table, np.exp(special.logit(second) - special.logit(first)))
    for data in (kept, pl.from_pandas(kept), kept.loc[kept.index.repeat(kept.w)].drop(columns=["w", "g"])):
        pd.testing.assert_frame_equal(fit.contrast("g", ["a", "b"], kind="odds_ratio", data=data), table)
    pd.testing.assert_frame_equal(fit.slope("x", by=frame.g), fit.slope("x", by="g"))


def test_successes_count_by_their_trials(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(40), "n": rng.integers(1, 30, 40)})
    frame["y"] = rng.binomial(frame.n, special.expit(frame.x))
    fit = pr.fit("y ~ x", frame, family="binomial", trials="n", **QUICK)
    p = fit.predict_draws(frame.assign(n=1), "mean")
    assert_summarises(fit.slope("x"), fit.draws["x"].to_numpy() * np.average(p * (1 - p), 1, frame.n), rtol=1e-4)


@pytest.mark.parametrize("family", ["ordinal", "categorical", "hurdle_gamma", "zero_inflated_poisson", "lognormal"])
def test_other_responses(family, rng):
    frame = pd.DataFrame({"x": rng.standard_normal(200), "z": rng.standard_normal(200)})
    frame["y"], _ = respond(family, frame.x.to_numpy(), rng)
    if family == "hurdle_gamma":
        family = pr.families.Hurdle(base=pr.families.Gamma(), zero="~ x")
    fit = pr.fit("y ~ x + z", frame, family=family, **QUICK)
    derivative = (average(fit, frame, x=frame.x + 1e-4) - average(fit, frame, x=frame.x - 1e-4)) / 2e-4
    np.testing.assert_allclose(fit.slope("x")["mean"], derivative.mean(0), rtol=1e-4, atol=1e-7)
    table = fit.contrast("x", [0, 1])
    np.testing.assert_allclose(table["sd"], (average(fit, frame, x=1) - average(fit, frame, x=0)).std(0, ddof=1))
    assert table.index.names == (["contrast", "class"] if len(fit.classes) else ["contrast"])


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_group_effects(rng, family):
    frame, _ = make_grouped(rng, family)
    fit = pr.fit("y ~ x + offset(x / 9) + (x | g) + (1 | h)", frame.assign(y=frame.y + 9), family=family, **QUICK)
    rows = frame[frame.g == 30]
    for groups in ("fitted", "new", "zero"):
        above, below = (average(fit, rows, groups=groups, x=rows.x + step) for step in (1e-4, -1e-4))
        assert_summarises(fit.slope("x", by="g", groups=groups).loc[30], (above - below) / 2e-4, rtol=1e-4)
        ratio = fit.contrast("x", [0, 1], "g", "ratio", groups=groups).loc[30]
        assert_summarises(ratio, average(fit, rows, groups=groups, x=1) / average(fit, rows, groups=groups, x=0))
    assert fit.contrast("g").index[0] == "20 vs 10"
    with pytest.raises(ValueError, match="as levels"):
        fit.slope("g")


def test_slopes_at_jumps_in_far_units_and_through_smooths(rng):
    x = rng.integers(8, size=300)
    frame = pd.DataFrame({"x": x, "time": 1.7e9 + 1e3 * rng.random(300), "dose": rng.lognormal(-8, 3, 300)})
    frame["y"] = 3e5 + x + 5 * (x > 3) + (frame.time - 1.7e9) / 500 + np.log(frame.dose) + rng.standard_normal(300)
    fit = pr.fit("y ~ x + I(x > 3) + I(x == 0) + time + np.log(dose)", frame, **QUICK)
    expected = fit.coef["x"], fit.coef["time"], fit.coef["np.log(dose)"] * (1 / frame.dose).mean()
    np.testing.assert_allclose([fit.slope(name)["mean"].item() for name in ("x", "time", "dose")], expected, rtol=1e-3)

    assert fit.contrast("time", [1.7e9 + 0.25, 1.7e9 + 0.5]).index.item() == "1700000000.5 vs 1700000000.2"
    with pytest.raises(ValueError, match="only in jumps"):
        pr.fit("y ~ np.floor(x / 3)", frame, guide="delta").slope("x")

    smooth = pr.fit("y ~ s(x, k=5)", frame, **QUICK)
    derivative = (average(smooth, frame, x=x + 1e-3) - average(smooth, frame, x=x - 1e-3)) / 2e-3
    assert_summarises(smooth.slope("x"), derivative, rtol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pl.DataFrame])
def test_matrices_and_points(linear, form):
    X, y = linear
    fit = pr.fit(form(X), y, guide="delta")
    name = fit.coef.index[1]
    assert fit.slope(name).to_dict() == {"estimate": {name: pytest.approx(fit.coef.iloc[1])}}
    table = fit.contrast(name, [1, 3], by=fit.coef.index[0], data=form(X[:50]))
    np.testing.assert_allclose(table["estimate"], [2 * fit.coef.iloc[1]] * 4)


def test_a_saved_fit_without_rows(survey, tmp_path):
    frame = survey.assign(dose=pd.Categorical(survey.index % 3 * 5))
    fit = pr.fit("y ~ dose + x", frame, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = pr.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.contrast("dose", data={"x": 2}), fit.contrast("dose"))
    with pytest.raises(ValueError, match="data="):
        loaded.slope("x")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": "w"}, "no variable 'w'.*'x'"),
        ({"x": "g", "values": ["a"]}, "reference and then"),
        ({"x": "g", "values": "ab"}, "reference and then"),
        ({"x": "g", "values": ["a", "d"]}, "knows only"),
        ({"x": "x", "values": [0, 1]}, "infinite"),
        ({"x": "g", "kind": "lift"}, "'ratio'"),
        ({"x": "g", "kind": "odds_ratio"}, "no probability"),
        ({"x": "g", "kind": "ratio", "threshold": 0}, "1.01"),
        ({"x": "g", "prob": 90}, "between 0 and 1"),
        ({"x": "g", "by": "u"}, r"by=frame\['u'\]"),
        ({"x": "g", "by": [1, 2]}, "must match"),
        ({"x": "g", "by": [None] + ["a"] * 299}, "missing in 1"),
        ({"x": "g", "by": pd.Series(1, range(1, 301))}, "different pandas indexes"),
        ({"x": "g", "weights": 2}, "data="),
        ({"x": "g", "data": {"x": []}}, "no rows"),
    ],
)
def test_refusals(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.contrast(**arguments)


def test_a_ratio_to_a_mean_near_zero_is_refused(survey):
    fit = pr.fit("y ~ flag", survey.assign(y=survey.y - survey.y[~survey.flag].mean()), **QUICK)
    with pytest.raises(ValueError, match="may be zero"):
        fit.contrast("flag", kind="ratio")


def test_exponentiated_summary(survey):
    fit = pr.fit("count ~ x + g", survey, family="negative_binomial", **QUICK)
    table = fit.summary(exp=True)
    for name in ("intercept", "x", "g[T.b]"):
        assert_summarises(table.loc[name], np.exp(fit.draws[name].to_numpy()))
    pd.testing.assert_series_equal(table.loc["shape"], fit.summary().loc["shape"])
    logged = pr.fit("np.log(z) ~ x", survey, guide="delta")
    assert logged.summary(exp=True).loc["x", "estimate"] == pytest.approx(np.exp(logged.coef["x"]))
    for response in ("y", "np.log(z) / np.log(u)"):
        with pytest.raises(ValueError, match="no ratio"):
            pr.fit(f"{response} ~ x", survey, guide="delta").summary(exp=True)
