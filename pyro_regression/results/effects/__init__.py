"""Average effects on the response's own scale."""

from pyro_regression.results.effects.contrasts import contrast
from pyro_regression.results.effects.slopes import slope

__all__ = ["contrast", "slope"]
