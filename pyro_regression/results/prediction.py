"""Apply a posterior's draws to rows, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.hardware import workspace
from pyro_regression.model import Model

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Predictor:
    """Results have a row per row of the data, and a column per draw."""

    model: Model
    sites: dict[str, Tensor]  # (draw, …)

    def linear(self, block: Block) -> Tensor:
        eta = block.X @ self.sites["coef"].T
        if "intercept" in self.sites:
            eta += self.sites["intercept"]
        return eta if block.offset is None else eta.add_(block.offset[:, None])

    def mean(self, block: Block) -> Tensor:
        return self.model.family.mean(self.linear(block), **self._parameters(block))

    def over(self, rows: Rows, compute: Callable[[Block], Tensor]) -> np.ndarray:
        """Stack what `compute` gives for each block of `rows`."""
        count = len(self.sites["coef"])
        with workspace(len(rows) * (count + len(rows.names))):
            result = np.empty((len(rows), *compute(rows.block(CPU, slice(0))).shape[1:]))
            start = 0
            for block in rows.blocks(CPU, count):
                result[start : (start := start + len(block.X))] = compute(block).numpy()
        return result

    def _parameters(self, block: Block) -> dict[str, Tensor]:
        return self.model.parameters(self.sites, None if block.trials is None else block.trials[:, None])
