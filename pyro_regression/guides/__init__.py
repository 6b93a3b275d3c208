"""The guides, as Pyro callables."""

from pyro_regression.guides.base import Guide
from pyro_regression.guides.kinds import GUIDES, Delta, MeanField, MultivariateNormal, make_guide

__all__ = ["GUIDES", "Delta", "Guide", "MeanField", "MultivariateNormal", "make_guide"]
