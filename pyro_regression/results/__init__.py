"""A finished fit, and all that can be done with one."""

from pyro_regression.results.checking import compare
from pyro_regression.results.fit import Fit, load
from pyro_regression.results.path import Path
from pyro_regression.results.prior_checks import prior_predictive
from pyro_regression.results.result import Sample

__all__ = ["Fit", "Path", "Sample", "compare", "load", "prior_predictive"]
