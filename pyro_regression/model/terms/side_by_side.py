"""Distributions of different kinds under one plate."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints


class SideBySide(dist.TorchDistribution):
    """Independent values along the last dimension. Each of `parts` is the distribution of those at its `places`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, parts: Sequence[dist.Distribution], places: Sequence[Tensor]) -> None:
        leading = torch.broadcast_shapes(*(part.batch_shape[:-1] for part in parts))
        self.parts = [part.expand((*leading, len(own))) for part, own in zip(parts, places, strict=True)]
        self.places = places
        self.has_rsample = all(part.has_rsample for part in parts)
        super().__init__(torch.Size([*leading, sum(map(len, places))]), validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "SideBySide":
        return SideBySide([part.expand((*batch_shape[:-1], part.batch_shape[-1])) for part in self.parts], self.places)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self._joined([part.sample(torch.Size(sample_shape)) for part in self.parts])

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self._joined([part.rsample(torch.Size(sample_shape)) for part in self.parts])

    def log_prob(self, value: Tensor) -> Tensor:
        return self._joined([part.log_prob(value[..., own]) for part, own in zip(self.parts, self.places, strict=True)])

    @property
    def mean(self) -> Tensor:
        return self._joined([part.mean for part in self.parts])

    def _joined(self, values: list[Tensor]) -> Tensor:
        return torch.cat(values, dim=-1)[..., torch.cat([*self.places]).argsort()]
