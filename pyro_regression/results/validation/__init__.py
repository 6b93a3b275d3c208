"""How well a model predicts rows that it has not seen."""

from pyro_regression.results.validation.comparison import compare
from pyro_regression.results.validation.kfold import kfold
from pyro_regression.results.validation.loo import as_arviz_loo, loo
from pyro_regression.results.validation.scores import CrossValidation

__all__ = ["CrossValidation", "as_arviz_loo", "compare", "kfold", "loo"]
