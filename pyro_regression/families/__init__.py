"""Response families. Each is one small class around a Pyro distribution."""

from collections.abc import Callable
from functools import partial

from pyro_regression.alerts import listing
from pyro_regression.families.base import Family, Parameter
from pyro_regression.families.categorical import Categorical
from pyro_regression.families.continuous import Beta, Gamma, Gaussian, LogNormal, StudentT, Weibull
from pyro_regression.families.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from pyro_regression.families.ordinal import Ordinal
from pyro_regression.families.zeros import Hurdle, ZeroInflated

FAMILIES: dict[str, Callable[[], Family]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "beta": Beta,
    "lognormal": LogNormal,
    "weibull": Weibull,
    "ordinal": Ordinal,
    "categorical": Categorical,
    "zero_inflated_poisson": partial(ZeroInflated, base=Poisson()),
    "zero_inflated_negative_binomial": partial(ZeroInflated, base=NegativeBinomial()),
    "hurdle_poisson": partial(Hurdle, base=Poisson()),
    "hurdle_negative_binomial": partial(Hurdle, base=NegativeBinomial()),
    "hurdle_gamma": partial(Hurdle, base=Gamma()),
    "hurdle_lognormal": partial(Hurdle, base=LogNormal()),
}


def as_family(family: str | Family, link: str | None = None) -> Family:
    """The family that the arguments `family` and `link` ask for together."""
    return _named(family) if link is None else _named(family).with_link(link)


def _named(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise TypeError(f"family must be a name or an object such as pr.families.Gaussian(), not {family!r}.")
    if family not in FAMILIES:
        raise ValueError(f"There is no family {family!r}; choose from {listing(FAMILIES, len(FAMILIES))}.")
    return FAMILIES[family]()


__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "Hurdle",
    "LogNormal",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "Poisson",
    "StudentT",
    "Weibull",
    "ZeroInflated",
]
