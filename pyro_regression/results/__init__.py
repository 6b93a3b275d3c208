"""A finished fit, and all that can be done with one."""

from pyro_regression.results.fit import Fit

__all__ = ["Fit"]
