"""Each plot draws the right numbers on the axes that it is given."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import simulate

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
    assert np.isfinite(fit.plot_effect("x0").lines[0].get_ydata()).all()
    assert fit.plot_ppc(ax=ax).patches[-1].get_data().values.sum() == pytest.approx(1, abs=0.011)


def test_notebook_table_escapes_names(fit):
    assert "<table" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()
