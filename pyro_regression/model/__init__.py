"""The Pyro model, and the factory that scales it to the data."""

from pyro_regression.model.coordinates import Coordinates
from pyro_regression.model.factory import InterceptPrior, PriorSpec, build_model
from pyro_regression.model.regression import Model

__all__ = ["Coordinates", "InterceptPrior", "Model", "PriorSpec", "build_model"]
