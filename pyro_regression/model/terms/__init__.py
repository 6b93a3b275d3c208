"""The terms whose effects add up to the linear predictor."""

from pyro_regression.model.terms.base import Parameter, Sampler, Term, linear_predictor
from pyro_regression.model.terms.coefficients import Coefficients, ColumnGroup
from pyro_regression.model.terms.densities import AnyDistribution, Density, LocationScale
from pyro_regression.model.terms.group_effects import GroupEffects
from pyro_regression.model.terms.intercept import BoundedIntercept, Intercept
from pyro_regression.model.terms.linear_priors import EntryPrior, LinearPrior, RowPrior

__all__ = [
    "AnyDistribution",
    "BoundedIntercept",
    "Coefficients",
    "ColumnGroup",
    "Density",
    "EntryPrior",
    "GroupEffects",
    "Intercept",
    "LinearPrior",
    "LocationScale",
    "Parameter",
    "RowPrior",
    "Sampler",
    "Term",
    "linear_predictor",
]
