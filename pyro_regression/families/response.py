"""The base of the response distributions that Pyro does not have."""

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch


class Response(dist.TorchDistribution):
    """Its tensors keep their own shapes, so that work on a parameter is not repeated for every row."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, *shapes: tuple[int, ...]) -> None:
        super().__init__(torch.Size(np.broadcast_shapes(*shapes)))

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> Self:
        expanded = copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded
