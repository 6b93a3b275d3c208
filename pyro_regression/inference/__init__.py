"""The runner: natural-gradient or stochastic SVI, the check of the guide, and its correction."""

from pyro_regression.inference.defaults import Built, default_model
from pyro_regression.inference.outcome import Diagnostics, Outcome
from pyro_regression.inference.runner import train
from pyro_regression.inference.settings import Settings

__all__ = ["Built", "Diagnostics", "Outcome", "Settings", "default_model", "train"]
