"""LOO, K-fold and comparison, against exact values and ArviZ."""

import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import conjugate, fit_conjugate, make_grouped, simulate
from scipy import stats

import pyro_regression as pr
from pyro_regression.results.validation.psis import leave_one_out


def elpd(loo):
    return loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd


def exact_scores(X, y, folds):
    """Of the model of `fit_conjugate(X, y, 0.7, 1.0)`."""
    scores = np.empty(len(y))
    for held in (folds == fold for fold in np.unique(folds)):
        mean, covariance = conjugate(X[~held], y[~held], 0.7, 1.0)
        x = np.column_stack([np.ones(held.sum()), X[held]])
        scores[held] = stats.norm(x @ mean, np.sqrt(0.49 + (x @ covariance * x).sum(1))).logpdf(y[held])
    return scores


def test_loo_agrees_with_exact_refits(rng):
    X, y, _ = simulate("gaussian", rng, rows=40)
    loo = fit_conjugate(X, y, 0.7, 1.0).loo()
    assert loo.elpd == elpd(loo) == pytest.approx(exact_scores(X, y, np.arange(40)).sum(), abs=0.12)
    assert "Pareto k" in str(loo)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_smoothing_agrees_with_arviz(rng):
    efficiency = 9 / 16  # for a tail of just 120 draws, since versions of ArviZ round its length differently
    log_likelihood = -(rng.standard_normal((4, 225, 30)) ** 2) * np.geomspace(0.001, 1, 30)
    tree = az.from_dict({"log_likelihood": {"y": log_likelihood}}) if not hasattr(az, "from_datatree") else None
    peer = az.loo(tree or az.from_dict(log_likelihood={"y": log_likelihood}), pointwise=True, reff=efficiency)
    scores, k, _ = leave_one_out(torch.tensor(log_likelihood).reshape(900, 30).T, efficiency)
    np.testing.assert_allclose(scores, peer.elpd_i if tree else peer.loo_i, atol=2e-3)
    np.testing.assert_allclose(k, peer.pareto_k, atol=0.01)
    assert k.max() > 1


def test_a_row_that_no_parameter_reaches_is_exact():
    scores, k, within = leave_one_out(torch.full((1, 200), -3.0, dtype=torch.float64), 1.0)
    assert (scores.item(), k.item(), within.item()) == pytest.approx((-3, 0, -3))


def test_tall_data_take_all_the_draws_only_for_rows_that_matter(rng, monkeypatch):
    X, y, _ = simulate("gaussian", rng, rows=2000)
    X[0] = 25
    fit = fit_conjugate(X, y + X[:, 0] * 0.1 * (X[:, 0] == 25), 0.7, 1.0)
    exact = fit.loo()
    monkeypatch.setattr(sys.modules["pyro_regression.results.validation.loo"], "TALL", 1000)
    found = fit.loo()
    assert found.elpd_i[0] == pytest.approx(exact.elpd_i[0].item())
    assert 0 < abs(found.elpd - exact.elpd) < 0.25


@pytest.mark.parametrize("far", [8, 40])
def test_refits_are_exact_even_for_a_row_that_no_refit_comes_near(rng, far):
    X, y, _ = simulate("gaussian", rng, rows=30)
    X[0, 0], y[0] = far, -0.6 * far
    fit = fit_conjugate(X, y, 0.7, 1.0)
    with pytest.warns(pr.RegressionWarning, match="refit=True"):
        rough = fit.loo()
    exact, found = exact_scores(X, y, np.arange(30)), fit.loo(refit=True)
    assert abs(rough.elpd_i[0] - exact[0]) > 3
    np.testing.assert_allclose(found.elpd_i, exact, atol=0.25)
    assert not found.warning


def test_kfold_agrees_with_exact_values(rng):
    X, y, _ = simulate("gaussian", rng, rows=43)
    fit = fit_conjugate(X, y, 0.7, 1.0)
    found = fit.kfold(5)
    exact = exact_scores(X, y, found.folds.to_numpy())
    np.testing.assert_allclose(found.elpd_i, exact, atol=0.05)
    assert found.se == pytest.approx(exact.std() * 43**0.5, rel=0.02)
    assert sorted(found.folds.value_counts()) == [8, 8, 9, 9, 9]
    assert found.p == pytest.approx(3, abs=2)
    assert f"5-fold cross-validation of 43 rows\nelpd {found.elpd:.1f}" in str(found)


@pytest.mark.parametrize(("sigma", "guide"), [(1.0, "auto"), (0.01, "auto"), (0.3, "delta")])
def test_a_held_out_group_has_an_unknown_effect(rng, sigma, guide):
    g, x = np.arange(60) % 12, rng.standard_normal(60)
    y = 1 + rng.normal(0, 2, 12)[g] + rng.normal(0, 0.5, 12)[g] * x + sigma * rng.standard_normal(60)
    known = {"family": pr.families.Gaussian(sigma=sigma), "group_prior": pr.Group(sd=[2.0, 0.5]), "guide": guide}
    fit = pr.fit("y ~ (x || g)", {"y": y, "x": x, "g": g}, intercept_prior=pr.Normal(0, 3), seed=0, **known)
    found = fit.kfold(3, groups="g")
    assert (found.folds.groupby(g).nunique() == 1).all()

    own = (g[:, None] == g) * (4 + 0.25 * np.outer(x, x)) + sigma**2 * np.eye(60)
    exact = np.empty(60)
    for held in (found.folds.to_numpy() == fold for fold in range(3)):
        weights = np.linalg.solve(own[~held][:, ~held], np.ones(40))
        doubt = 1 / (weights.sum() + 1 / 9)
        sds = np.sqrt(own.diagonal()[held] + doubt * (guide != "delta"))
        exact[held] = stats.norm(doubt * weights @ y[~held], sds).logpdf(y[held])
    np.testing.assert_allclose(found.elpd_i, exact, atol=0.12)
    assert found.se == pytest.approx(np.bincount(g, exact).std() * 12**0.5, rel=0.1)


def test_a_held_out_group_of_large_counts(rng):
    """Their likelihood is so narrow that a count's density is that of its group's effect."""
    g = np.arange(30) % 10
    y = rng.poisson(np.exp(14 + rng.normal(0, 1, 10))[g])
    known = {"intercept_prior": pr.Normal(14, 1e-3), "group_prior": pr.Group(sd=1.0), "guide": "multivariate_normal"}
    found = pr.fit("y ~ (1 | g)", {"y": y, "g": g}, family="poisson", seed=0, **known).kfold(2, "g")
    np.testing.assert_allclose(found.elpd_i, stats.lognorm(1, scale=np.exp(14)).logpdf(y), atol=0.03)


def test_groups_have_the_same_folds_however_they_are_given(rng):
    frame, _ = make_grouped(rng, "poisson")
    frame = frame.assign(x=frame.x.mask(frame.index % 11 == 0), w=frame.index % 5)
    options = {"family": "poisson", "missing": "drop", "weights": "w", "guide": "delta"}
    grouped, pooled = (pr.fit(formula, frame, **options) for formula in ("y ~ x + (1 | g)", "y ~ x"))
    scores = {"grouped": grouped.kfold(2, "g"), "pooled": pooled.kfold(2, -frame.g)}
    pd.testing.assert_series_equal(scores["grouped"].folds, scores["pooled"].folds)
    assert scores["pooled"].folds.index.equals(frame.dropna().query("w > 0").index)
    difference = (scores["grouped"].elpd_i - scores["pooled"].elpd_i).groupby(frame.g).sum()
    assert pr.compare(scores).diff_se.max() == pytest.approx(difference.std(ddof=0) * 8**0.5, rel=0.1)
    with pytest.warns(pr.RegressionWarning, match="tasks differ"):
        pr.compare(scores | {"by rows": pooled.kfold(2)})
    with pytest.raises(ValueError, match=r"groups=frame\['g'\]"):
        pooled.kfold(groups="g")


@pytest.mark.parametrize("family", ["ordinal", "categorical", "binomial", "hurdle_gamma"])
def test_kfold_is_near_loo_for_other_responses(rng, family):
    X, y, per_row = simulate(family, rng, rows=200, columns=1)
    fit = pr.fit(X, y, family=family, guide="multivariate_normal", draws=500, seed=0, **per_row)
    with pytest.warns(pr.RegressionWarning, match="different numbers of folds"):
        table = pr.compare({"fit": fit, "loo": fit.loo(), "kfold": fit.kfold(3)})
    assert table.elpd["fit"] == table.elpd["loo"] == pytest.approx(table.elpd["kfold"], abs=6)


def test_kfold_refusals(survey):
    fit = pr.fit("y ~ g", survey, prior=pr.Flat(), guide="delta")
    for arguments, message in [((1,), "from 2 up"), ((3, np.ones(300)), "one group"), ((3, "g"), "without fold 0")]:
        with pytest.raises(ValueError, match=message):
            fit.kfold(*arguments)
    with pytest.raises(ValueError, match="different rows"):
        pr.compare({"a": fit.kfold(2), "b": pr.fit("z ~ g", survey, guide="delta").kfold(2)})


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
