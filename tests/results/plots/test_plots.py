"""Each plot draws the right numbers on the axes that it is given."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import simulate
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import pyro_regression as pr


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close("all")


@pytest.fixture
def fit(survey):
    frame = survey.rename(columns={"x": "$_{cost$"}).replace({"g": {"a": "_a", "b": "<b>$\\b$"}})
    return pr.fit("y ~ `$_{cost$` + g", frame, seed=0)


def test_coefficients(fit, ax):
    assert fit.plot_coef(prob=0.8, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), fit.coef)
    bounds = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(bounds, fit.summary(0.8).loc[fit.coef.index, ["lower", "upper"]])


def test_effect_by_group(fit, ax):
    assert fit.plot_effect("$_{cost$", by="g", ax=ax) is ax
    x, mean = ax.lines[-1].get_data()
    np.testing.assert_allclose(mean, fit.predict({"$_{cost$": x, "g": "c"}))
    assert len(ax.get_legend().get_texts()) == 3
    with pytest.raises(ValueError, match=r"no variable 'x'.*'g'"):
        fit.plot_effect("x")


def test_effect_of_a_category(fit, ax, survey):
    fit.plot_effect("g", ax=ax)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(fit.predict({"$_{cost$": survey.x.median(), "g": "c"})[0])


def test_effect_of_weighted_rows_holds_a_number_at_its_weighted_median(survey, ax):
    weights = np.where(survey.z > 2, 5, 1)
    fit = pr.fit("y ~ x + z", survey, weights=weights, seed=0)
    x, mean = fit.plot_effect("x", ax=ax).lines[-1].get_data()
    median = np.quantile(np.repeat(survey.z, weights), 0.5, method="inverted_cdf")
    np.testing.assert_allclose(mean, fit.predict({"x": x, "z": median}))
    assert ax.get_xlabel() == f"x\nat z = {median:.4g}"


def test_check_of_a_statistic(fit, ax, survey):
    assert fit.plot_ppc(np.std, ax=ax) is ax
    assert ax.lines[0].get_xdata()[0] == pytest.approx(survey.y.std(ddof=0))
    assert sum(bar.get_height() for bar in ax.patches) == 1000


def test_check_repeats_weighted_rows(ax):
    table = {"y": [0, 1, 2, 3], "w": [40, 35, 18, 7]}
    pr.fit("y ~ 1", table, family="poisson", weights="w", seed=0).plot_ppc(np.mean, ax=ax)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(0.92)


def test_residuals_and_loss(fit, ax, survey):
    assert fit.plot_residuals(ax=ax) is ax
    np.testing.assert_allclose(ax.collections[0].get_offsets().T, [fit.predict(), survey.y - fit.predict()])
    np.testing.assert_array_equal(fit.plot_loss().lines[0].get_ydata(), fit.losses)


@pytest.mark.parametrize("family", ["student_t", "bernoulli", "binomial", "poisson", "beta", "hurdle_gamma"])
def test_every_family_plots(family, rng, ax):
    X, y, per_row = simulate(family, rng, rows=600)
    fit = pr.fit(X, y, family=family, guide="multivariate_normal", offset=X[:, 0] / 9, draws=200, seed=0, **per_row)
    effect = fit.plot_effect("x0")
    low, high = effect.get_ylim()
    assert low < effect.lines[0].get_ydata().min() < effect.lines[0].get_ydata().max() < high
    if family in ("bernoulli", "binomial", "beta"):
        assert 0 <= low < high <= 1
    if family == "bernoulli":
        assert fit.plot_ppc(ax=ax).lines[0].get_xdata()[0] == pytest.approx(y.mean())
    else:
        assert fit.plot_ppc(ax=ax).patches[-1].get_data().values.sum() == pytest.approx(1, abs=0.011)


@pytest.fixture(scope="module")
def claims():
    rng, size = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"income": rng.lognormal(10, 0.7, size), "age": rng.integers(18, 80, size)})
    frame["years"], frame["region"] = rng.uniform(0.002, 1, size), [f"Region {at % 30}" for at in range(size)]
    frame["claims"] = rng.poisson(0.3 * frame.years * np.exp((frame.age - 50) / 60))
    formula = "claims ~ income + age + region + offset(np.log(years))"
    return frame, pr.fit(formula, frame, family="poisson", guide="multivariate_normal", draws=200, seed=0)


def test_a_low_rate_fills_its_axis_and_the_held_values_are_said(claims, ax):
    frame, fit = claims
    fit.plot_effect("age", by="income", ax=ax)
    assert ax.get_ylim()[1] < 4 * max(line.get_ydata().max() for line in ax.lines)
    years = frame.years.quantile(interpolation="lower")
    assert ax.get_xlabel() == f"age\nat region = Region 0, years = {years:.4g}"
    for line, income in zip(ax.lines, np.quantile(frame.income, [0.1, 0.5, 0.9], method="inverted_cdf"), strict=True):
        new = {"age": line.get_xdata(), "income": income, "region": "Region 0", "years": years}
        np.testing.assert_allclose(line.get_ydata(), fit.predict(new), rtol=1e-4)


def test_thirty_names_do_not_overprint(claims):
    for ax in (claims[1].plot_effect("region"), claims[1].plot_ppc(by="region")):
        ax.figure.canvas.draw()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert len(boxes) == 30
        assert all(left.x1 <= right.x0 for left, right in pairwise(boxes))


def test_slopes_are_per_round_steps(claims, ax):
    fit, names = claims[1], ["income", "age", "region[T.Region 1]"]
    fit.plot_coef(names, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["income (per 10,000)", "age (per 10)", names[2]]
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), fit.coef[names] * [1e4, 10, 1])
    np.testing.assert_allclose(fit.plot_coef(names, per_unit=True).lines[-1].get_xdata(), fit.coef[names])


def test_binned_residuals_fill_their_axis(claims, ax):
    claims[1].plot_residuals(ax=ax)
    assert np.ptp(ax.containers[0].lines[0].get_ydata()) > 0.2 * np.ptp(ax.get_ylim())


def test_calibration_counts_every_trial(ax):
    table = {"g": list("abc"), "y": [0, 30, 95], "n": [20, 100, 100]}
    fit = pr.fit("y ~ g", table, family="binomial", trials="n", guide="delta")
    points, _, (bars,) = fit.plot_calibration(ax=ax).containers[0].lines
    np.testing.assert_allclose(points.get_xydata().T, [fit.predict() / table["n"], [0, 0.3, 0.95]])
    wilson = proportion_confint(table["y"], table["n"], 2 * stats.norm.sf(2), "wilson")
    np.testing.assert_allclose([bar[:, 1] for bar in bars.get_segments()], np.transpose(wilson), atol=1e-12)
    assert ax.get_xlim() == ax.get_ylim() == (0, 1)


def test_checks_by_subgroup(fit, ax, survey):
    fit.plot_ppc(np.std, by=survey.flag, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), survey.y.groupby(survey.flag).std(ddof=0))
    replicates = fit.predict_draws()[:, survey.flag].std(1)
    np.testing.assert_allclose(ax.patches[1].get_bbox().intervaly, np.quantile(replicates, [0.05, 0.95]), rtol=0.02)


def test_classes_and_censored_rows_by_subgroup(survey):
    quick = {"guide": "multivariate_normal", "draws": 100, "seed": 0}
    classes = pr.fit("g ~ x + flag", survey, family="categorical", **quick)
    shares = [line.get_ydata() for line in classes.plot_ppc(by="flag").lines]
    np.testing.assert_allclose(shares, pd.crosstab(survey.g, survey.flag, normalize="columns"))
    assert len(classes.plot_calibration().containers) == 3

    censored = pr.fit("z ~ flag", survey, family="weibull", censored=survey.t > 2, **quick)
    rows = survey[survey.flag]
    curve = stats.ecdf(stats.CensoredData.right_censored(rows.z, rows.t > 2)).sf
    np.testing.assert_allclose(censored.plot_ppc(by="flag").lines[1].get_ydata(), curve.probabilities)
    with pytest.raises(ValueError, match="only a bound"):
        censored.plot_calibration()
    plt.close("all")


def test_notebook_table_escapes_names(fit):
    assert "<table" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()
