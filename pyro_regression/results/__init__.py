"""A finished fit, and all that can be done with one."""

from pyro_regression.results.fit import Fit, load
from pyro_regression.results.path import Path
from pyro_regression.results.prior_checks import prior_predictive
from pyro_regression.results.result import Sample
from pyro_regression.results.validation import CrossValidation, compare

__all__ = ["CrossValidation", "Fit", "Path", "Sample", "compare", "load", "prior_predictive"]
