"""A finished fit, and all that can be done with one."""

from pyro_regression.results.checking import compare
from pyro_regression.results.fit import Fit, Sample, load
from pyro_regression.results.prediction import prior_predictive

__all__ = ["Fit", "Sample", "compare", "load", "prior_predictive"]
