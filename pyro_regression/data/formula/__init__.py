"""Formulas: formulaic parses them and codes the contrasts, and this package evaluates the factors."""

from pyro_regression.data.formula.formula import Formula

__all__ = ["Formula"]
