"""Response families. Each is one small class around a Pyro distribution."""

from dataclasses import replace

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


def as_family(family: str | Family, link: str | None = None) -> Family:
    """The family that the arguments `family` and `link` ask for together."""
    family = _named(family)
    if link is None:
        return family
    if family.link not in (link, type(family).link):
        raise ValueError(f"The family has the link {family.link!r}, but link={link!r}; drop one of the two.")
    return replace(family, link=link)


def _named(family: str | Family) -> Family:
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
