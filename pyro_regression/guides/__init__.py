"""The guides, as Pyro callables."""

from pyro_regression.guides.guides import GUIDES, Delta, Guide, MeanField, MultivariateNormal, make_guide
from pyro_regression.guides.spread import Scale, Spread

__all__ = ["GUIDES", "Delta", "Guide", "MeanField", "MultivariateNormal", "Scale", "Spread", "make_guide"]
