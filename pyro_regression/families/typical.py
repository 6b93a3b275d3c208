"""What is typical of a response. The default priors are centred and scaled by it, and training starts there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.data import Block, Moments, Source
from pyro_regression.families.links import LINKS, Link


class TypicalCutpoints(NamedTuple):
    values: Tensor  # less their weighted mean
    weights: Tensor  # how much the rows say of each, summing to 1. It is zero where one side has no rows


class Typical(NamedTuple):
    levels: list[Tensor]  # of the main linear predictor, or of each class's
    sd: Tensor  # of the response on that scale, where it has one, and otherwise 1
    guesses: dict[str, Tensor]  # of the family's parameters
    cutpoints: TypicalCutpoints | None = None

    def guess(self, parameter: str) -> Tensor:
        """It is 1 where the family has made none."""
        return self.guesses.get(parameter, torch.ones_like(self.sd))


@dataclass(frozen=True)
class Responses:
    """The rows, for a family to take sums over."""

    rows: Source
    moments: Moments
    has_constant: bool  # whether the model has one, so that y's sd is about its mean
    only_positive: bool = False

    def sums(self, count: int, terms: Callable[[Block, Tensor], list[Tensor]]) -> Tensor:
        """The weighted sums of `count` vectors that `terms` makes from a block and its y, in one pass."""
        sums = self.moments.mean.new_zeros(count)
        with self.rows.summing(sums):
            for block in self.rows.blocks(sums.device, count, sparse=True):
                assert block.y is not None
                values = torch.stack([each.double() for each in terms(block, block.y)])
                if self.only_positive:
                    values = values.where(block.y > 0, 0)
                sums += values.sum(1) if block.weights is None else values @ block.weights
        return sums

    def level(self, link_name: str) -> Tensor:
        """The link of the mean response, less what the offsets account for."""
        link, count, mean = LINKS[link_name], self.moments.count, self.moments.mean[-1]
        if link_name == "identity":
            return mean
        if self.rows.given.isdisjoint({"offset", "trials"}) and not self.only_positive:
            return link_of_share(link, mean * count, mean.new_tensor(count))

        def terms(block: Block, y: Tensor) -> list[Tensor]:
            trials = torch.ones_like(y) if block.trials is None else block.trials
            return [y, trials, trials * link.inverse(offset_of(block, y))]

        observed, exposure, from_offsets = self.sums(3, terms)
        if not exposure:
            return torch.zeros_like(mean)
        level = link_of_share(link, observed, exposure) - link.function(from_offsets / exposure)
        if not level.isfinite():
            raise ValueError(
                f"The offset overflows the {link_name} link. It is added to the linear predictor: "
                "for an exposure, pass its logarithm."
            )
        return level


def offset_of(block: Block, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if block.offset is None else block.offset


def link_of_share(link: Link, total: Tensor, count: Tensor) -> Tensor:
    level = link.function(total / count)
    return level if level.isfinite() else link.function((total + 0.5) / (count + 1))  # no events, or nothing else
