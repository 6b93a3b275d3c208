"""The sizes in the data that default priors, and the units of b, are scaled to."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_regression.data import Moments, Source
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS, Link
from pyro_regression.model.specification import Specification

DEFAULT_WIDTH = 2.5  # a default prior's sd, in effects as large as the response's own sd


@dataclass(frozen=True, eq=False)
class DataScales:
    moments: Moments
    centred: bool  # whether sds are about the means, as they are beside an intercept, or about zero
    sds: Tensor  # of the columns
    y_sd: Tensor  # of the response under the identity link, and otherwise 1
    level: Tensor  # the linear predictor that gives the mean response

    @classmethod
    def of(cls, spec: Specification, rows: Source, moments: Moments) -> Self:
        sds = moments.sds(spec.has_intercept)
        y_sd = sds[-1] if spec.family.link == "identity" else sds.new_ones(())
        return cls(moments, spec.has_intercept, sds[:-1], y_sd, _level(rows.counted(), moments, spec.family))

    @property
    def means(self) -> Tensor:
        return self.moments.mean[:-1]


def _level(rows: Source, moments: Moments, family: Family) -> Tensor:
    """The link of the mean response, less what the offsets account for."""
    link = LINKS[family.link]
    count = moments.count
    mean = moments.mean[-1]
    if family.link == "identity":
        return mean
    if rows.given.isdisjoint({"offset", "trials"}):
        return _link_of_share(link, mean * count, mean.new_tensor(count))

    sums = mean.new_zeros(3)
    with rows.summing(sums):
        for block in rows.blocks(mean.device, sparse=True):
            assert block.y is not None
            trials = torch.ones_like(block.y) if block.trials is None else block.trials
            offset = torch.zeros_like(block.y) if block.offset is None else block.offset
            terms = torch.stack([block.y, trials, trials * link.inverse(offset)])
            sums += terms.sum(1) if block.weights is None else terms @ block.weights
    observed, exposure, from_offsets = sums
    level = _link_of_share(link, observed, exposure) - link.function(from_offsets / exposure)
    if not level.isfinite():
        raise ValueError(
            f"The offset overflows the {family.link} link. It is added to the linear predictor: "
            "for an exposure, pass its logarithm."
        )
    return level


def _link_of_share(link: Link, total: Tensor, count: Tensor) -> Tensor:
    level = link.function(total / count)
    return level if level.isfinite() else link.function((total + 0.5) / (count + 1))  # no events, or nothing else
