"""The Pyro model, and the factory that scales it to the data."""

from pyro_regression.model.factory import build_model
from pyro_regression.model.hyperparameters import Hyperparameter, Hyperparameters, Sites
from pyro_regression.model.layout import Layout
from pyro_regression.model.regression import Model
from pyro_regression.model.scales import DataScales, ModelScales
from pyro_regression.model.specification import GroupPrior, InterceptPrior, PriorSpec, Specification

__all__ = [
    "DataScales",
    "GroupPrior",
    "Hyperparameter",
    "Hyperparameters",
    "InterceptPrior",
    "Layout",
    "Model",
    "ModelScales",
    "PriorSpec",
    "Sites",
    "Specification",
    "build_model",
]
