"""Penalty paths against their optimality conditions and scikit-learn."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import simulate
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyro_regression as pr


def design(rng, rows, columns):
    X = (rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1)) + 2) * rng.uniform(0.3, 3, columns)
    return X, X[:, :3] @ [1, -1, 0.5] + rng.standard_normal(rows)


def assert_optimal(path, X, residuals, units=1, count=None):
    coefs, alphas = path.coefs.to_numpy(), path.alphas[:, None]
    slopes = residuals @ X / units / (count or len(X))
    violation = np.where(coefs != 0, np.abs(slopes - alphas * np.sign(coefs)), np.abs(slopes) - alphas)
    assert (violation / alphas).max() < 1e-8
    assert not coefs[0].any()
    assert coefs[1].any()


@pytest.mark.parametrize("seed", range(24))
def test_every_point_is_optimal(seed):
    rng = np.random.default_rng(seed)
    X, y = design(rng, rng.integers(4, 80), rng.integers(3, 150))
    X = np.column_stack([X, X[:, :2], -2 * X[:, 2], X[:, 0] + X[:, 1], np.full(len(y), 0.1)])
    X = np.round(X) if seed % 3 == 0 else X  # ties
    standardize, fit_intercept = seed % 2 == 0, seed % 8 != 1
    path = pr.fit_path(X, y, cv=None, standardize=standardize, fit_intercept=fit_intercept)
    units = np.where(X.std(0) > 1e-9, X.std(0), 1) if standardize else 1
    assert_optimal(path, X, y - path.intercepts[:, None] - path.coefs.to_numpy() @ X.T, units)


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson"])
@pytest.mark.parametrize("columns", [5, 150])
def test_every_point_of_a_glm_path_is_optimal(rng, family, columns):
    X, y, per_row = simulate(family, rng, rows=60)
    X, offset = np.column_stack([X, X[:, 0], rng.standard_normal((60, columns))]), rng.normal(0, 0.2, 60)
    path, trials = (
        pr.fit_path(X, y, family=family, alphas=20, cv=None, offset=offset, **per_row),
        per_row.get("trials", 1),
    )
    eta = path.intercepts[:, None] + path.coefs.to_numpy() @ X.T + offset
    mean = np.exp(eta) if family == "poisson" else trials / (1 + np.exp(-eta))
    assert_optimal(path, X, y - mean, X.std(0), np.sum(trials * np.ones(60)))


@pytest.mark.parametrize("shape", [(203, 10), (40, 120)])
@pytest.mark.parametrize("cv", [5, KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(3)], ids=str)
def test_choice_is_that_of_lasso_cv(rng, shape, cv):
    X, y = design(rng, *shape)
    weights = rng.uniform(0.5, 2, len(y))
    path = pr.fit_path(X, y, cv=cv, alphas=25, standardize=False, weights=weights)
    peer = LassoCV(alphas=25, cv=cv, tol=1e-12, max_iter=10**6).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(path.alphas, peer.alphas_)
    np.testing.assert_allclose(path.fold_errors, peer.mse_path_, rtol=1e-5)
    assert path.best_alpha == pytest.approx(peer.alpha_)
    np.testing.assert_allclose(path.best_fit.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.parametrize(("prior", "peer"), [("laplace", Lasso(tol=1e-13, max_iter=10**6)), ("normal", Ridge())])
@pytest.mark.parametrize("shape", [(90, 6), (30, 100)])
def test_standardising_happens_inside_each_fold(rng, prior, peer, shape):
    X, y = design(rng, *shape)
    X, groups = np.column_stack([X, np.arange(len(y)) == 0]), np.arange(len(y)) % 6
    path = pr.fit_path(X, y, prior, alphas=[0.05, 2.0], cv=GroupKFold(3), groups=groups)
    for row, alpha in enumerate(path.alphas):
        pipeline = make_pipeline(StandardScaler(), peer.set_params(alpha=alpha))
        scores = cross_val_score(pipeline, X, y, groups=groups, cv=GroupKFold(3), scoring="neg_mean_squared_error")
        np.testing.assert_allclose(path.fold_errors[row], -scores, rtol=1e-6)
        expected = pipeline.fit(X, y)[-1].coef_ / X.std(0)
        np.testing.assert_allclose([path.coefs.iloc[row], path.fit_at(alpha).coef], [expected, expected], atol=1e-7)


def test_glm_ridge_and_its_deviance(rng):
    X, y, _ = simulate("poisson", rng)
    fold = np.arange(100), np.arange(100, 150)
    path = pr.fit_path(X, y, "normal", "poisson", alphas=[7.0], cv=[fold], standardize=False)
    peer = PoissonRegressor(alpha=7 / 100, tol=1e-12, solver="newton-cholesky").fit(X[:100], y[:100])
    assert path.errors[0] == pytest.approx(mean_poisson_deviance(y[100:], peer.predict(X[100:])), rel=1e-5)

    labels = np.sort(y > 1)  # sorted classes need stratified folds
    path = pr.fit_path(X, labels, "normal", "bernoulli", alphas=[4.0], cv=2, standardize=False)
    np.testing.assert_allclose(path.coefs, LogisticRegression(C=1 / 4, tol=1e-12).fit(X, labels).coef_, atol=1e-6)
    assert path.prior_scales[0] == pytest.approx(0.5)


def test_ridge_keeps_small_columns_beside_a_huge_one(rng):
    X, y = design(rng, 200, 8)
    X[:, 4] *= 1e8
    path = pr.fit_path(X, y, "normal", alphas=[1.0], standardize=False, cv=None)
    np.testing.assert_allclose(path.coefs.iloc[0], path.fit_at(1.0).coef, rtol=1e-8)


def test_folds_are_scikit_learns(rng):
    X, y, _ = simulate("bernoulli", rng, rows=103)
    errors = [pr.fit_path(X, y, family="bernoulli", alphas=[0.01], cv=cv).fold_errors for cv in (5, StratifiedKFold())]
    np.testing.assert_allclose(*errors)
    resampled = [(rng.integers(0, 80, 80), np.arange(80, 103))]
    peer = LassoCV(alphas=[0.01], cv=resampled, tol=1e-12).fit(X, y)
    assert pr.fit_path(X, y, alphas=[0.01], cv=resampled, standardize=False).errors[0] == pytest.approx(peer.mse_path_)
    with pytest.raises(ValueError, match="Shuffle or stratify"):
        pr.fit_path(X, np.arange(103) < 9, family="poisson", alphas=2)


def test_grid_that_ends_too_soon_says_so(linear):
    with pytest.warns(pr.RegressionWarning, match="still falling"):
        pr.fit_path(linear[0], linear[1] + 1e4 * linear[0][:, 0])


def test_formula_path_and_its_choices(survey):
    path = pickle.loads(pickle.dumps(pr.fit_path("y ~ np.log(x) + g * z + t", survey)))
    best = path.errors.argmin()
    bound = path.errors[best] + path.fold_errors[best].std(ddof=1) / 5**0.5
    assert path.one_se_alpha == path.alphas[path.errors <= bound][0] > path.best_alpha
    np.testing.assert_allclose(path.one_se_fit.coef, path.coefs.loc[path.one_se_alpha], atol=1e-9)
    np.testing.assert_allclose(path.one_se_fit.predict(survey[:1]), path.one_se_fit.predict()[:1])
    np.testing.assert_array_equal(path.plot_errors().lines[0].get_ydata(), path.errors)
    assert len(path.plot_coefs().get_legend().get_texts()) == path.coefs.shape[1]
    assert "one_se" in str(path)
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "lasso"}, "'laplace', 'normal'"),
        ({"family": "student_t"}, "'poisson'"),
        ({"alphas": [1, 0]}, "positive"),
        ({"cv": 1}, "from 2"),
        ({"cv": "five"}, "a number of folds"),
        ({"groups": np.ones(200)}, "GroupKFold"),
        ({"weights": np.arange(200) > 50}, "no rows of positive weight"),
    ],
)
def test_bad_arguments_are_named(linear, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit_path(*linear, **options)
