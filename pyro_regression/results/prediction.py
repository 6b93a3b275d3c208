"""Apply draws of the parameters to rows, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.hardware import CPU
from pyro_regression.model import Model, Sites
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.unseen import effects_for_rows
from pyro_regression.workspace import workspace

Kind: TypeAlias = Literal["response", "mean", "linear"]

FEW_ROWS = 64  # for which all the draws cost less than finding their moments
ROWS_AT_ONCE = 128  # that are taken with all the draws, out of a block of moments
NARROW = 0.03  # below this sd of the linear predictor, its first two moments give the mean response to 1e-6


@dataclass(frozen=True)
class Predictor:
    """What the methods compute for a block has a row per row of the data, and a column per draw."""

    model: Model
    sites: dict[str, Tensor]  # (draw, …)
    seed: int | None = None  # of the effects of unseen levels. Without one they are zero, as for a mean or a point

    @classmethod
    def of(cls, model: Model, sites: dict[str, np.ndarray], seed: int | None) -> Self:
        return cls(model, {name: torch.from_numpy(values) for name, values in sites.items()}, seed)

    def __len__(self) -> int:
        return len(self.sites["coef"])

    def expected(self, rows: Rows) -> np.ndarray:
        """The mean response, averaged over the draws."""
        if self.has_few_columns and len(rows) > FEW_ROWS:
            return self.over(rows, self._expected_from_moments, width=len(rows.names) + 8)
        return self.over(rows, lambda block: self.mean(block).mean(1))

    def sds(self, rows: Rows) -> np.ndarray:
        """The sd of a new response."""

        def compute(block: Block) -> Tensor:
            response = self.model.family.distribution(self.linear(block), **self._parameters(block))
            return (
                (response.variance.mean(1) + response.mean.var(1, correction=0)).nan_to_num(torch.inf, torch.inf).sqrt()
            )

        return self.over(rows, compute)

    def draws(self, rows: Rows, kind: Kind, seed: int) -> np.ndarray:
        # Other rows get other noise, or draws made in batches would be correlated.
        predictive = {name: vector for name, vector in rows.vectors.items() if name in ("offset", "trials")}
        with Seeded(derived_seed(seed, replace(rows, vectors=predictive).digest())):
            return self.over(rows, self.of_kind(kind)).T

    def linear(self, block: Block) -> Tensor:
        sites, X = self._linear_sites, block.X
        for term in self.model.layout.groups:
            effects, X = effects_for_rows(term, self.sites | sites, X, self.seed)
            sites = sites | {term.effects.name: effects}
        return self.model.linear_predictor(sites, X, block.offset).T

    def mean(self, block: Block) -> Tensor:
        return self.model.family.mean(self.linear(block), _column(block.trials))

    def response(self, block: Block) -> Tensor:
        return self.model.family.sample(self.linear(block), **self._parameters(block))

    def log_likelihood(self, block: Block) -> Tensor:
        assert block.y is not None
        values = self.model.family.distribution(self.linear(block), **self._parameters(block)).log_prob(
            block.y[:, None]
        )
        return values if block.weights is None else values * block.weights[:, None]

    def over(self, rows: Rows, compute: Callable[[Block], Tensor], width: int | None = None) -> np.ndarray:
        """Stack what `compute` gives for each block of `rows`, using `width` numbers a row or else one per draw."""
        width, start, result = width or len(self), 0, None
        with workspace(len(rows) * (width + len(rows.names))):
            for block in rows.blocks(CPU, width, sparse=True) if len(rows) else [rows.block(CPU)]:
                values = compute(block).numpy()
                result = np.empty((len(rows), *values.shape[1:])) if result is None else result
                result[start : (start := start + len(values))] = values
        assert result is not None
        return result

    def of_kind(self, kind: Kind) -> Callable[[Block], Tensor]:
        if kind not in ("response", "mean", "linear"):
            raise ValueError(f"kind must be 'response', 'mean' or 'linear', not {kind!r}.")
        return getattr(self, kind)

    def _parameters(self, block: Block) -> dict[str, Tensor]:
        return self.model.parameters(self.sites, _column(block.trials))

    @cached_property
    def _linear_sites(self) -> Sites:
        """Those that the linear predictor reads, each (draw, entry…), with an entry's draws side by side in memory."""
        terms = self.model.layout.terms
        names = ["coef", *(parameter.name for term in terms for parameter in term.parameters)]
        return {name: torch.atleast_2d(self.sites[name].movedim(0, -1)).contiguous().movedim(-1, 0) for name in names}

    @cached_property
    def _moments(self) -> tuple[Sites, Sites]:
        """The mean of those sites over the draws, and a few vectors whose outer products sum to their covariance."""
        sites = self._linear_sites
        draws = torch.cat(list(sites.values()), dim=1)
        mean = draws.mean(0, keepdim=True)
        root = torch.linalg.qr(draws - mean, mode="r").R / len(self) ** 0.5
        widths = [site.shape[1] for site in sites.values()]
        return dict(zip(sites, mean.split(widths, 1), strict=True)), dict(
            zip(sites, root.split(widths, 1), strict=True)
        )

    @property
    def has_few_columns(self) -> bool:
        """Whether a row's moments are much cheaper than its draws."""
        return not self.model.layout.groups and len(self) > 4 * self.sites["coef"].shape[1] + 4

    def linear_moments(self, block: Block) -> tuple[Tensor, Tensor]:
        """Each row's mean and sd of the linear predictor."""
        if not self.has_few_columns:
            eta = self.linear(block)
            return eta.mean(1), eta.std(1, correction=0)
        mean, root = self._moments
        eta = self.model.linear_predictor(mean, block.X, block.offset)[0]
        return eta, self.model.linear_predictor(root, block.X).T.norm(dim=1)

    def _expected_from_moments(self, block: Block) -> Tensor:
        """Where a fit is sure of a row, two points stand in for thousands of draws."""
        eta, sd = self.linear_moments(block)
        result = self.model.family.mean(torch.column_stack([eta - sd, eta + sd]), _column(block.trials)).mean(1)
        return amended(result, sd > NARROW, block, lambda part: self.mean(part).mean(1))


def amended(result: Tensor, where: Tensor, block: Block, compute: Callable[[Block], Tensor]) -> Tensor:
    """`result` with some rows computed from the draws after all."""
    for rows in where.nonzero()[:, 0].split(ROWS_AT_ONCE) if where.any() else ():
        result[rows] = compute(block.rows(rows))
    return result


def _column(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else vector[:, None]


def tail_of(prob: float) -> float:
    if isinstance(prob, str) or not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, as 0.9 does, not {prob!r}.")
    return (1 - prob) / 2
