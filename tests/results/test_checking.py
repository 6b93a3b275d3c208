"""LOO, comparison and R²."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from helpers import conjugate, fit_conjugate, simulate
from scipy import stats

import pyro_regression as pr


def elpd(loo):
    return loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd


def test_loo_agrees_with_exact_refits(rng):
    X, y, _ = simulate("gaussian", rng, rows=40)
    exact = 0
    for row in range(40):
        mean, covariance = conjugate(np.delete(X, row, 0), np.delete(y, row), 0.7, 1.0)
        x = np.r_[1, X[row]]
        exact += stats.norm(x @ mean, np.sqrt(0.49 + x @ covariance @ x)).logpdf(y[row])
    assert elpd(fit_conjugate(X, y, 0.7, 1.0).loo()) == pytest.approx(exact, abs=0.12)


def test_export_has_the_groups_that_arviz_needs(linear):
    X, y = linear
    weights = np.arange(200) % 3
    fit = pr.fit(X, y, weights=weights, seed=0)
    exported, draws, kept = fit.to_arviz(log_likelihood=True, predictive=True), fit.draws.to_numpy(), weights > 0
    expected = weights * stats.norm(draws[:, :1] + draws[:, 1:4] @ X.T, draws[:, 4:]).logpdf(y)
    np.testing.assert_allclose(exported.log_likelihood["y"].values.reshape(4000, -1), expected[:, kept])
    np.testing.assert_array_equal(exported.posterior_predictive["row"], np.flatnonzero(kept))
    assert elpd(az.loo(exported)) == pytest.approx(elpd(fit.loo()), abs=0.01)
    (az.plot_ppc_dist if hasattr(az, "plot_ppc_dist") else lambda data: az.plot_ppc(data, num_pp_samples=5))(exported)


def test_compare_agrees_with_arviz(survey):
    fits = {name: pr.fit(formula, survey, seed=0) for name, formula in {"short": "y ~ x", "long": "y ~ x + g"}.items()}
    table, peer = pr.compare(fits), az.compare({name: fit.loo() for name, fit in fits.items()})
    assert list(table.index) == ["long", "short"]
    np.testing.assert_allclose(
        table[["elpd_diff", "diff_se"]], peer[["elpd_diff", "dse"]].abs().astype(float), rtol=0.1
    )
    assert table.elpd["long"] == pytest.approx(elpd(fits["long"].loo()))


def test_compare_shows_pareto_failures(survey):
    frame = survey[:30].assign(y=survey.y + 50 * (survey.index == 0))
    with pytest.warns(pr.RegressionWarning, match="Pareto k.*1 in 'normal'"):
        table = pr.compare(
            {"normal": pr.fit("y ~ x", frame, seed=0), "t": pr.fit("y ~ x", frame, family="student_t", seed=0)}
        )
    assert table.bad_k["normal"] == 1


@pytest.mark.parametrize(
    "other",
    [
        lambda frame: pr.fit("y ~ x", frame[1:]),
        lambda frame: pr.fit("y ~ x", frame[::-1]),
        lambda frame: pr.fit("np.sin(y) ~ x", frame),
        lambda frame: pr.fit("y ~ x", frame, weights="exposure"),
    ],
)
def test_compare_refuses_different_rows(survey, other):
    with pytest.raises(ValueError, match="different rows"):
        pr.compare({"a": pr.fit("y ~ x", survey), "b": other(survey)})


def test_bayes_r2(linear):
    X, y = linear
    weights = 1 + np.arange(200) % 3
    fit = pr.fit(X, y, weights=weights, seed=0)
    fitted = fit.predict_draws(X.repeat(weights, 0), "mean")
    np.testing.assert_allclose(fit.bayes_r2(), fitted.var(1) / (fitted.var(1) + (y.repeat(weights) - fitted).var(1)))
