"""Responses that are known only to lie beyond a bound. Such a row counts by the probability of that tail."""

from dataclasses import dataclass
from typing import Any, cast

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.data import Source
from pyro_regression.families.base import Family
from pyro_regression.families.response import Response
from pyro_regression.families.typical import Responses, Typical
from pyro_regression.families.wrapper import Wrapper

# A Normal that is cut off at a bound keeps a share of its sd which is about that of its exact values, to this power.
KEPT_SD = 2 / 3


def for_rows(family: Family, rows: Source) -> Family:
    """The family with the classes that these rows have, and with their censoring."""
    family = family.base if isinstance(family, Censored) else family.with_labels(rows.labels)
    return Censored(base=family) if "censored" in rows.given else family


@dataclass(frozen=True, kw_only=True)
class Censored(Wrapper):
    """What `censored=` makes of a family. Its predictions are those of the base, with no censoring."""

    adjective = "Censored"
    takes_censored = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(additive=self.base.additive, mean_needs_parameters=self.base.mean_needs_parameters)

    def distribution(self, eta: Tensor, censored: Tensor | None = None, **parameters: Tensor) -> dist.Distribution:
        exact = self.base.distribution(eta, **parameters)
        return exact if censored is None else _Censored(exact, censored, self.base, eta, parameters)

    def log_tail(self, eta: Tensor, y: Tensor, side: Tensor, **parameters: Tensor) -> Tensor:
        return self.base.log_tail(eta, y, side, **parameters)

    def information(self, **parameters: Any) -> Tensor | float:
        return self.base.information(**parameters)

    def mean(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return self.base.mean(eta, **parameters)

    def sample(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return self.base.sample(eta, **parameters)

    def typical(self, responses: Responses) -> Typical:
        (exact,) = responses.sums(1, lambda block, y: [cast(Tensor, block.censored) == 0])
        if not exact:
            raise ValueError(
                "Every row is censored, so no response is known. censored= is 0 or False where y is exact; "
                "for an event indicator, pass its opposite, such as '1 - status'."
            )
        typical = self.base.typical(responses)
        if "sigma" not in typical.guesses:
            return typical
        sd = typical.sd / (exact / responses.moments.count) ** KEPT_SD
        return typical._replace(sd=sd, guesses=self.guess(sd))


class _Censored(Response):
    def __init__(
        self, exact: dist.Distribution, censored: Tensor, family: Family, eta: Tensor, parameters: dict[str, Tensor]
    ) -> None:
        self.exact, self.censored = exact, censored
        self.family, self.eta, self.parameters = family, eta, parameters
        super().__init__(exact.batch_shape, censored.shape)

    @property
    def support(self) -> Any:
        return self.exact.support

    def log_prob(self, value: Tensor) -> Tensor:
        is_exact = self.censored == 0
        tail = self.family.log_tail(self.eta, value, self.censored.where(~is_exact, 1), **self.parameters)
        return torch.where(is_exact, self.exact.log_prob(value), tail)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.exact.expand(self.batch_shape).sample(sample_shape)
