"""Response families. Each is one small class around a Pyro distribution."""

from pyro_regression.alerts import listing
from pyro_regression.families.base import Family, Parameter
from pyro_regression.families.continuous import Beta, Gamma, Gaussian, StudentT
from pyro_regression.families.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "beta": Beta,
}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise TypeError(f"family must be a name or an object such as pr.families.Gaussian(), not {family!r}.")
    if family not in FAMILIES:
        raise ValueError(f"There is no family {family!r}; choose from {listing(FAMILIES)}.")
    return FAMILIES[family]()


__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "NegativeBinomial",
    "Parameter",
    "Poisson",
    "StudentT",
]
