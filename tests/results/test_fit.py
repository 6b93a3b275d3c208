"""What a `Fit` reports, predicts and exports."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import simulate

import pyro_regression as pr

NAMES = ["prix en $ / é", "sigma", "intercept"]


@pytest.fixture
def frame(linear):
    return pd.DataFrame(linear[0], columns=NAMES).assign(y=linear[1])


@pytest.fixture
def fit(frame):
    return pr.fit(frame[NAMES], frame.y, seed=0)


def test_summary_describes_the_draws(fit):
    draws, summary = fit.draws, fit.summary(prob=0.5)
    assert list(draws) == list(summary.index) == ["intercept", NAMES[0], "coef[sigma]", "coef[intercept]", "sigma"]
    expected = [draws.mean(), draws.std(), *(draws.quantile(q) for q in (0.5, 0.25, 0.75))]
    np.testing.assert_allclose(summary[["mean", "sd", "median", "lower", "upper"]].T, expected)
    assert list(fit.coef.index) == NAMES
    with pytest.raises(ValueError, match="prob"):
        fit.summary(90)


def test_report_shows_the_priors_in_force(linear):
    text = str(
        pr.fit(*linear, prior={"x1": pr.Laplace(scale=0.25)}, family=pr.families.Gaussian(sigma=2), guide="delta")
    )
    for part in ("200 rows", "estimate", "Laplace(loc=0, scale=0.25)", "scaled to the data", "fixed at 2", "MAP"):
        assert part in text


def test_labelled_prior_vectors_are_matched_by_name(frame):
    loc = pd.Series([3.0, 2.0, 1.0], index=NAMES[::-1])
    np.testing.assert_allclose(
        pr.fit(frame[NAMES], frame.y, prior=pr.Normal(loc, 1e-6), guide="delta").coef, [1, 2, 3], atol=1e-6
    )


def test_prediction_matches_columns_by_name(fit, frame):
    expected = (fit.intercept + frame[NAMES] @ fit.coef).to_numpy()
    for new in (None, frame, frame.iloc[:, ::-1].assign(note="text"), frame[NAMES].to_numpy(), pl.from_pandas(frame)):
        np.testing.assert_allclose(fit.predict(new), expected)
    for row in (frame[3:4], frame.iloc[3], frame[NAMES].to_numpy()[3]):
        np.testing.assert_allclose(fit.predict(row), expected[3:4])
    assert fit.predict(frame[:0]).shape == (0,)


def test_prediction_averages_the_mean_over_draws(rng):
    X, y, _ = simulate("poisson", rng, rows=300)
    fit = pr.fit(X, y, family="poisson", offset=X[:, 0], seed=0)
    draws = fit.draws.to_numpy()
    np.testing.assert_allclose(fit.predict(X, offset=2.0), np.exp(2 + draws[:, 0] + X @ draws[:, 1:].T).mean(1))
    with pytest.raises(ValueError, match="need offset="):
        fit.predict(X)


def test_bad_rows_for_prediction_are_named(fit, frame):
    for new, message in [
        (frame.drop(columns="sigma"), "lack.*'sigma'"),
        (frame.assign(sigma=np.nan), "200 in column 'sigma'"),
        (frame.iloc[0].rename({"sigma": "other"})[:3], "lack.*'sigma'"),
        (frame["sigma"][:3], "lack.*'intercept'"),
        (np.ones((5, 2)), "3 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(new)


def test_export_works_in_arviz(fit, frame):
    exported = fit.to_arviz()
    assert exported.posterior["coef"].dims == ("chain", "draw", "feature")
    np.testing.assert_array_equal(
        exported.posterior["coef"].sel(feature="sigma").values.ravel(), fit.draws["coef[sigma]"]
    )
    np.testing.assert_array_equal(exported.observed_data["y"], frame.y)
    assert float(az.summary(exported).loc["coef[sigma]", "mean"]) == pytest.approx(fit.coef["sigma"], abs=0.02)
    for plot in (az.plot_forest, az.plot_trace):
        plot(exported)
        plt.gcf().canvas.draw()
    plt.close("all")


def test_fit_keeps_its_own_results(fit, frame):
    before, restored = fit.summary(), pickle.loads(pickle.dumps(fit))
    coef, draws = fit.coef, fit.draws
    coef[:], draws[:] = 0, 0
    fit.to_arviz().posterior["coef"].values[:] = 0
    for each in (fit, restored):
        pd.testing.assert_frame_equal(each.summary(), before)
    np.testing.assert_array_equal(restored.predict(frame), fit.predict(frame))


def test_bayes_r2(linear):
    X, y = linear
    weights = 1 + np.arange(200) % 3
    fit = pr.fit(X, y, weights=weights, seed=0)
    fitted = fit.predict_draws(X.repeat(weights, 0), "mean")
    np.testing.assert_allclose(fit.bayes_r2(), fitted.var(1) / (fitted.var(1) + (y.repeat(weights) - fitted).var(1)))
