"""The estimators keep scikit-learn's contract."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_estimators_pickle,
    check_fit_idempotent,
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

import pyro_regression as pr
from pyro_regression.sklearn import BayesianClassifier, BayesianRegressor


# The checks make hundreds of fits on a few rows, where the default would run chains each time.
@parametrize_with_checks(
    [kind(guide="multivariate_normal", draws=200) for kind in (BayesianRegressor, BayesianClassifier)]
)
@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")  # the checks use perfect fits and constants
def test_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [BayesianRegressor(), BayesianClassifier()], ids=str)
@pytest.mark.parametrize(
    "check", [check_fit_idempotent, check_estimators_pickle, check_sample_weight_equivalence_on_dense_data]
)
@pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")
def test_contract_where_the_default_guide_could_break_it(estimator, check):
    check(type(estimator).__name__, estimator)


def test_regressor_is_the_fit(linear):
    X, y = pd.DataFrame(linear[0], columns=list("abc")), linear[1]
    estimator = clone(BayesianRegressor(prior={"c": pr.Normal(scale=1e-6)}, random_state=0)).fit(X, y)
    mean, sd = pickle.loads(pickle.dumps(estimator)).predict(X, return_std=True)
    np.testing.assert_allclose(mean, estimator.intercept_ + X @ estimator.coef_)
    np.testing.assert_allclose(sd, estimator.fit_.predict_draws(X).std(0), rtol=0.05)
    assert abs(estimator.fit_.coef["c"]) < 1e-6


def test_search_in_parallel(linear):
    X, labels = linear[0], np.where(linear[1] > 7, "high", "low")
    priors = [pr.Normal(scale=1e-3), pr.Normal(scale=1.0)]
    pipeline = make_pipeline(StandardScaler(), BayesianClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"bayesianclassifier__prior": priors}, cv=2, n_jobs=2).fit(X, labels)
    assert search.best_index_ == 1
    assert search.score(X, labels) > 0.7
