"""The estimators keep scikit-learn's contract."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_estimators_pickle,
    check_fit2d_1feature,
    check_fit2d_1sample,
    check_fit_idempotent,
    check_regressors_train,
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)

import pyro_regression as pr
from pyro_regression.inference import runner
from pyro_regression.progress import Progress
from pyro_regression.sklearn import BayesianClassifier, BayesianRegressor


# The checks make hundreds of fits on a few rows, where the defaults would learn a scale and run chains each time.
@parametrize_with_checks(
    [
        BayesianRegressor(guide="multivariate_normal", draws=200, prior=pr.Normal()),
        BayesianClassifier(guide="multivariate_normal", draws=200, prior=pr.Normal()),
    ]
)
@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")  # the checks use perfect fits and constants
def test_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [check_fit2d_1feature, check_fit2d_1sample, check_regressors_train, check_sample_weight_equivalence_on_sparse_data],
)
@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")
def test_contract_where_the_default_prior_could_break_it(check):
    check("BayesianRegressor", BayesianRegressor(guide="multivariate_normal", draws=200))


@pytest.mark.parametrize("estimator", [BayesianRegressor(draws=1000), BayesianClassifier(draws=1000)], ids=str)
@pytest.mark.parametrize("check", [check_fit_idempotent, check_estimators_pickle])
@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")
def test_contract_where_the_default_guide_could_break_it(estimator, check, short_hmc):
    check(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")
def test_default_regressor_takes_weights_for_repeated_rows_through_whole_chains():
    check_sample_weight_equivalence_on_dense_data("BayesianRegressor", BayesianRegressor())


@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")
def test_default_classifier_takes_weights_for_repeated_rows(short_hmc):
    check_sample_weight_equivalence_on_dense_data("BayesianClassifier", BayesianClassifier(draws=1000))


def test_regressor_is_the_fit(linear):
    X, y = pd.DataFrame(linear[0], columns=list("abc")), linear[1]
    estimator = clone(BayesianRegressor(prior={"c": pr.Normal(scale=1e-6)}, random_state=0)).fit(X, y)
    mean, sd = pickle.loads(pickle.dumps(estimator)).predict(X, return_std=True)
    np.testing.assert_allclose(mean, estimator.intercept_ + X @ estimator.coef_)
    np.testing.assert_allclose(sd, estimator.fit_.predict_draws(X).std(0), rtol=0.05)
    assert abs(estimator.fit_.coef["c"]) < 1e-6


@pytest.mark.parametrize("family", [None, "ordinal", pr.families.Categorical(classes=["mid", "top", "low"])])
def test_several_classes(family, rng):
    X = rng.standard_normal((3000, 2))
    labels = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + rng.logistic(size=3000), [-1, 1])]
    family = pr.families.Ordinal(classes=["low", "mid", "top"]) if family == "ordinal" else family
    ours, peer = (
        BayesianClassifier(family, pr.Normal(), random_state=0).fit(X, labels),
        LogisticRegression().fit(X, labels),
    )
    np.testing.assert_allclose(ours.predict_proba(X[:50]), peer.predict_proba(X[:50]), atol=0.06)
    if len(ours.coef_) > 1:
        np.testing.assert_allclose(ours.coef_ - ours.coef_.mean(0), peer.coef_, atol=0.01)
        np.testing.assert_allclose(ours.intercept_ - ours.intercept_.mean(), peer.intercept_, atol=0.01)


def test_search_in_parallel(linear):
    X, labels = linear[0], np.where(linear[1] > 7, "high", "low")
    priors = [pr.Normal(scale=1e-3), pr.Normal(scale=1.0)]
    pipeline = make_pipeline(StandardScaler(), BayesianClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"bayesianclassifier__prior": priors}, cv=2, n_jobs=2).fit(X, labels)
    assert search.best_index_ == 1
    assert search.score(X, labels) > 0.7


def test_default_predicts_as_well_as_bayesian_ridge_on_full_sets_of_dummies(rng, short_hmc):
    levels = rng.integers(0, 8, (2150, 12))
    X = OneHotEncoder(sparse_output=False).fit_transform(levels)
    y = X @ rng.normal(0, 0.15, 96) + rng.standard_normal(2150)
    ours, peer = (each.fit(X[:150], y[:150]) for each in (BayesianRegressor(random_state=0), BayesianRidge()))
    assert "prior_scale" in ours.fit_.draws
    errors = [np.mean((each.predict(X[150:]) - y[150:]) ** 2) for each in (ours, peer)]
    assert errors[0] < 1.02 * errors[1]


def test_default_scale_is_fixed_where_the_rows_are_too_many_for_it_to_matter(rng):
    X = rng.standard_normal((5000, 2))
    assert "prior_scale" not in BayesianClassifier().fit(X, rng.random(5000) < 0.5).fit_.draws


def test_no_random_state_follows_numpys_global_seed(linear):
    def draws(seed):
        np.random.seed(seed)
        return BayesianRegressor(prior=pr.Normal(), draws=10).fit(*linear).fit_.draws

    assert draws(0).equals(draws(0))
    assert not draws(0).equals(draws(1))


@pytest.mark.parametrize("progress", [False, True])
def test_progress_reaches_the_fit(linear, progress, monkeypatch):
    shown = []
    monkeypatch.setattr(runner, "Progress", lambda asked: shown.append(asked) or Progress())
    BayesianRegressor(prior=pr.Normal(), guide="delta", progress=progress).fit(*linear)
    assert shown == [progress]


@pytest.mark.parametrize("labels", [[2, 0, 1, 7], ["low", "mid", "high", "top"]])
def test_an_ordinal_classifier_keeps_the_declared_order_and_a_class_without_rows(labels, rng):
    X = rng.standard_normal((200, 1))
    y = pd.Series(pd.Categorical.from_codes(np.digitize(X[:, 0] + rng.logistic(size=200), [-1, 1]), labels, True))
    options = {"family": "ordinal", "prior": pr.Normal(), "guide": "delta"}
    classifier = BayesianClassifier(**options).fit(X, y)
    assert list(classifier.classes_) == sorted(labels)
    np.testing.assert_allclose(classifier.predict_proba(X), pr.fit(X, y, **options).predict(X)[sorted(labels)])


def test_boolean_classes_are_zero_and_one(linear):
    X, y = linear
    classifier = BayesianClassifier(family="categorical", prior=pr.Normal(), guide="delta")
    expected = clone(classifier).fit(X, (y > 7).astype(int))
    np.testing.assert_allclose(classifier.fit(X, y > 7).coef_, expected.coef_)
    assert classifier.coef_[1].all()
    assert classifier.predict(X).dtype == bool
