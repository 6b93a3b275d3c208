"""The terms whose effects add up to the linear predictors."""

from pyro_regression.model.terms.base import Parameter, Sampler, Term, linear_predictors
from pyro_regression.model.terms.coefficients import Coefficients, ColumnGroup
from pyro_regression.model.terms.cutpoints import Cutpoints
from pyro_regression.model.terms.densities import AnyDistribution, Density, LocationScale, Regularised
from pyro_regression.model.terms.group_effects import GroupEffects
from pyro_regression.model.terms.intercept import BoundedIntercept, Intercept
from pyro_regression.model.terms.linear_priors import EntryPrior, LinearPrior, RowPrior
from pyro_regression.model.terms.predictors import LinearPredictor

__all__ = [
    "AnyDistribution",
    "BoundedIntercept",
    "Coefficients",
    "ColumnGroup",
    "Cutpoints",
    "Density",
    "EntryPrior",
    "GroupEffects",
    "Intercept",
    "LinearPredictor",
    "LinearPrior",
    "LocationScale",
    "Parameter",
    "Regularised",
    "RowPrior",
    "Sampler",
    "Term",
    "linear_predictors",
]
