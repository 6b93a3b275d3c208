"""scikit-learn estimators around `pr.fit`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "pyro_regression.sklearn needs scikit-learn 1.6 or later; install the extra 'sklearn'."
    ) from error

from pyro_regression import api
from pyro_regression.alerts import AliasingWarning, silenced
from pyro_regression.data import Data
from pyro_regression.data.inputs import as_series
from pyro_regression.data.labels import Labels, read_labels
from pyro_regression.families import Family, as_family
from pyro_regression.model import InterceptPrior, PriorSpec
from pyro_regression.priors import Normal

# With this many rows for each column, shrinking could gain at most half a percent of the squared error. And from this
# many in all, learning a scale is slow.
ROWS_PER_COLUMN, MANY_ROWS = 200, 5000


def _predictive_prior(columns: int, rows: float) -> Normal:
    """A learned scale, unless the rows are so many that it cannot matter."""
    return Normal() if rows >= max(ROWS_PER_COLUMN * columns, MANY_ROWS) else Normal(scale="learn")


@dataclass(repr=False, eq=False)
class _Estimator(BaseEstimator):
    family: str | Family = "gaussian"
    prior: PriorSpec = None
    guide: str = "auto"
    _: KW_ONLY
    intercept_prior: InterceptPrior = None
    fit_intercept: bool = True
    draws: int = 4000
    device: str = "auto"
    random_state: Any = None
    progress: bool = False

    def _fit(self, X: Data, y: np.ndarray, sample_weight: Data, **chosen: Any) -> Self:
        options = self.get_params(deep=False) | chosen
        seed = int(check_random_state(options.pop("random_state")).randint(2**31))
        if hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.prior is None:
            options["prior"] = _predictive_prior(X.shape[1], X.shape[0] if weights is None else weights.sum())
        with silenced(AliasingWarning):  # a pipeline's full sets of dummies, and a fold's unused ones, do no harm
            self.fit_ = api.fit(X, y, weights=weights, seed=seed, **options)
        return self

    def _checked(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, accept_sparse="csr")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class BayesianRegressor(RegressorMixin, _Estimator):
    """Bayesian regression, with the arguments of `pr.fit` but a learned scale by default. `fit_` is the `pr.Fit`."""

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, accept_sparse="csr")
        self._fit(X, y, sample_weight)
        self.coef_, self.intercept_ = self.fit_.coef.to_numpy(copy=True), self.fit_.intercept
        return self

    def predict(self, X: Data, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The posterior mean and, if asked for, the sd of a new response, noise included."""
        X = self._checked(X)
        if not return_std:
            return self.fit_.predict(X)
        return self.fit_.predict(X), self.fit_.posterior("an sd").sds(self.fit_.model.new_rows(X))


def _declared_order(y: Data) -> Labels | None:
    """Of an ordered pandas Categorical or a polars Enum, which scikit-learn's validation would lose."""
    if type(getattr(y, "dtype", None)).__name__ not in ("CategoricalDtype", "Enum"):
        return None
    _, labels, is_ordered = read_labels(as_series(y, "y", len(y)))
    return labels if is_ordered else None


@dataclass(repr=False, eq=False)
class BayesianClassifier(ClassifierMixin, _Estimator):
    """Bayesian classification. By default `family` is "bernoulli" for two classes, and "categorical" for more."""

    family: str | Family | None = None  # type: ignore[assignment]

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        if self.family is not None and not as_family(self.family).takes_labels:
            raise ValueError(f"A classifier's family must be Bernoulli, categorical or ordinal, not {self.family!r}.")
        order = _declared_order(y)
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must have two or more classes, but has one class, {classes[0]!r}.")
        family = as_family(self.family or ("bernoulli" if len(classes) == 2 else "categorical"))
        if family.takes_many_labels:
            self._fit(X, y, sample_weight, family=family.with_labels(order) if family.has_cutpoints else family)
        elif len(classes) == 2:
            self._fit(X, codes, sample_weight, family=family)
        else:
            raise ValueError(
                f"Only binary classification is supported by {family.title}; y has {len(classes)} classes."
            )

        without_rows = [label for label in self.fit_.classes if label not in set(classes.tolist())]
        self.classes_ = np.union1d(classes, without_rows) if without_rows else classes
        self.coef_, self.intercept_ = np.array([self.fit_.coef]), np.array([self.fit_.intercept])
        if family.has_predictor_per_class:
            self.coef_ = self._by_class(self.fit_.coef).T
            self.intercept_ = self._by_class(self.fit_.intercept.to_frame().T)[0]
        return self

    def predict_proba(self, X: Data) -> np.ndarray:
        """Each class's probability, averaged over the posterior."""
        X = self._checked(X)
        predicted = self.fit_.predict(X)
        if len(self.fit_.classes):
            return self._by_class(predicted)
        return np.column_stack([1 - predicted, predicted])

    def predict(self, X: Data) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def _by_class(self, frame: pd.DataFrame) -> np.ndarray:
        """In the order of `classes_`, with zeros for the baseline."""
        columns = dict(frame.items())  # in which, unlike in an index, True is 1
        return np.column_stack([columns.get(label, np.zeros(len(frame))) for label in self.classes_.tolist()])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.family is None or as_family(self.family).takes_many_labels
        return tags
