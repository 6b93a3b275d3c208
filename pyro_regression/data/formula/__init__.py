"""Formulas: formulaic parses them and codes the contrasts, and this package evaluates the factors."""

from pyro_regression.data.formula.formula import Formula
from pyro_regression.data.formula.matrices import formula_and_frame

__all__ = ["Formula", "formula_and_frame"]
