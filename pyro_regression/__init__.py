"""Bayesian regression on Pyro."""

from pyro_regression import families
from pyro_regression.alerts import ConvergenceWarning, RegressionWarning
from pyro_regression.api import fit, from_samples, make_model, run_svi
from pyro_regression.guides import make_guide
from pyro_regression.paths import fit_path
from pyro_regression.priors import Flat, Group, Horseshoe, Laplace, Normal, StudentT
from pyro_regression.results import CrossValidation, Fit, Path, compare, load, prior_predictive

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "Flat",
    "Group",
    "Horseshoe",
    "Laplace",
    "Normal",
    "Path",
    "RegressionWarning",
    "StudentT",
    "compare",
    "families",
    "fit",
    "fit_path",
    "from_samples",
    "load",
    "make_guide",
    "make_model",
    "prior_predictive",
    "run_svi",
]
