"""A family that is made from another."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.families.base import Family, Parameter


@dataclass(frozen=True, kw_only=True)
class Wrapper(Family):
    """It has the link and the parameters of its `base`, and perhaps more parameters of its own."""

    base: Family
    link: str = field(init=False, repr=False, default="identity")

    adjective: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.base, Family):
            raise TypeError(f"base must be a family such as pr.families.Poisson(), not {self.base!r}.")
        shared = ("link", "support", "takes_trials", "open_ended", "log_concave", "has_noise_scale")
        self._set(**{trait: getattr(self.base, trait) for trait in shared})

    @property
    def title(self) -> str:
        return f"{self.adjective} {self.base.title}"

    @property
    def cost(self) -> int:
        return self.base.cost + 1

    @property
    def settings(self) -> dict[str, Parameter]:
        return self.base.settings

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, base=self.base.with_settings(**settings))

    def with_link(self, link: str) -> Self:
        return replace(self, base=self.base.with_link(link))

    def supports(self, y: Tensor) -> Tensor:
        return self.base.supports(y)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return self.base.default_priors(scale)

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        return self.base.guess(scale)
