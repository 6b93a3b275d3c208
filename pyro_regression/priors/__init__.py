"""What users write for a prior, the formulas behind each kind, and the distributions that those need."""

from pyro_regression.priors.arguments import (
    ElasticNet,
    Flat,
    Group,
    Horseshoe,
    Laplace,
    Normal,
    Prior,
    StudentT,
    from_pyro,
    require_positive_parameter,
    require_probability_parameter,
)
from pyro_regression.priors.checks import numbers, require_scalar
from pyro_regression.priors.distributions import HalfStudentT, PartialCorrelation

__all__ = [
    "ElasticNet",
    "Flat",
    "Group",
    "HalfStudentT",
    "Horseshoe",
    "Laplace",
    "Normal",
    "PartialCorrelation",
    "Prior",
    "StudentT",
    "from_pyro",
    "numbers",
    "require_positive_parameter",
    "require_probability_parameter",
    "require_scalar",
]
