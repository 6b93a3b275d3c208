"""Apply draws of the parameters to rows, a block at a time."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.hardware import CPU, seeded, workspace
from pyro_regression.model import Model

Kind: TypeAlias = Literal["response", "mean", "linear"]

STRATA = 50
NARROW = 0.03  # below this sd of the linear predictor, its first two moments give the mean response to 1e-6


@dataclass(frozen=True)
class Predictor:
    """What the methods compute for a block has a row per row of the data, and a column per draw."""

    model: Model
    sites: dict[str, Tensor]  # (draw, …)

    @classmethod
    def of(cls, model: Model, sites: dict[str, np.ndarray]) -> Self:
        return cls(model, {name: torch.from_numpy(values) for name, values in sites.items()})

    def __len__(self) -> int:
        return len(self.sites["coef"])

    def expected(self, rows: Rows) -> np.ndarray:
        """The mean response, averaged over the draws."""
        if self._has_few_columns and len(rows) > 64:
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
        ends = [rows.block(CPU, part).X.numpy().tobytes() for part in (slice(64), slice(-64, None))]
        with seeded(seed ^ zlib.crc32(b"".join(ends))):
            return self.over(rows, self._of_kind(kind)).T

    def quantiles(self, rows: Rows, kind: Kind, tail: float, seed: int) -> np.ndarray:
        """Two columns: the quantiles at `tail` and at 1 − `tail`."""
        with seeded(seed):
            compute = self._of_kind(kind)
            if kind == "response" and self.model.family.additive:
                return self._additive_quantiles(rows, tail)
            return self.over(rows, lambda block: _quantiles(compute(block), tail, kind != "response"))

    def linear(self, block: Block) -> Tensor:
        eta = (block.X @ self._coef).add_(self._intercept)
        return eta if block.offset is None else eta.add_(block.offset[:, None])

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

    def _of_kind(self, kind: Kind) -> Callable[[Block], Tensor]:
        if kind not in ("response", "mean", "linear"):
            raise ValueError(f"kind must be 'response', 'mean' or 'linear', not {kind!r}.")
        return getattr(self, kind)

    def _parameters(self, block: Block) -> dict[str, Tensor]:
        return self.model.parameters(self.sites, _column(block.trials))

    @cached_property
    def _coef(self) -> Tensor:
        return self.sites["coef"].T.contiguous()

    @cached_property
    def _intercept(self) -> Tensor:
        return self.sites.get("intercept", self.sites["coef"].new_zeros(len(self)))

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean of (intercept, coef) over the draws, and a square root of their covariance."""
        draws = torch.column_stack([self._intercept, self.sites["coef"]])
        return draws.mean(0), torch.linalg.qr(draws - draws.mean(0), mode="r").R.T / len(self) ** 0.5

    @property
    def _has_few_columns(self) -> bool:
        """Whether a row's moments are much cheaper than its draws."""
        return len(self) > 4 * self.sites["coef"].shape[1] + 4

    def _linear_moments(self, block: Block) -> tuple[Tensor, Tensor]:
        mean, root = self._moments
        eta = block.X @ mean[1:] + mean[0] + (0 if block.offset is None else block.offset)
        return eta, (block.X @ root[1:]).add_(root[0]).norm(dim=1)

    def _expected_from_moments(self, block: Block) -> Tensor:
        """Where a fit is sure of a row, two points stand in for thousands of draws."""
        eta, sd = self._linear_moments(block)
        result = self.model.family.mean(torch.column_stack([eta - sd, eta + sd]), _column(block.trials)).mean(1)
        return _amended(result, sd > NARROW, block, lambda part: self.mean(part).mean(1))

    def _additive_quantiles(self, rows: Rows, tail: float) -> np.ndarray:
        """A row needs no noise of its own here, so its quantiles are the same in any company."""
        noise = self._stratified_noise()
        bounds, spread = _quantiles(noise[None].clone(), tail, True), noise.quantile(0.841) - noise.quantile(0.159)

        def exact(block: Block) -> Tensor:
            return _quantiles(self.linear(block).add_(noise), tail, True)

        def from_moments(block: Block) -> Tensor:
            """Where the fit's own doubt is a tenth of the noise, it only widens that by half a percent."""
            eta, sd = self._linear_moments(block)
            result = eta[:, None] + bounds * (1 + (2 * sd / spread) ** 2).sqrt()[:, None]
            return _amended(result, sd > spread / 20, block, exact)

        return self.over(rows, from_moments, len(rows.names) + 8) if self._has_few_columns else self.over(rows, exact)

    def _stratified_noise(self) -> Tensor:
        """Noise for each draw, taken in turn from each of `STRATA` slices of its distribution."""
        zeros = self._intercept.new_zeros(STRATA, len(self))
        ordered = self.model.family.sample(zeros, **self.model.parameters(self.sites)).sort(0).values
        return ordered.gather(0, torch.randperm(max(len(self), STRATA), device=CPU)[None, : len(self)] % STRATA)[0]


def _amended(result: Tensor, where: Tensor, block: Block, compute: Callable[[Block], Tensor]) -> Tensor:
    """`result` with some rows computed from the draws after all."""
    for rows in where.nonzero()[:, 0].split(128) if where.any() else ():
        result[rows] = compute(block.rows(rows))
    return result


def _column(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else vector[:, None]


def _quantiles(draws: Tensor, tail: float, interpolate: bool) -> Tensor:
    """As NumPy's, or the nearest draws, so that counts stay whole. Selecting is faster than the sort that it does."""
    values, columns = draws.numpy(), []
    for position in (tail * (values.shape[1] - 1), (1 - tail) * (values.shape[1] - 1)):
        below = int(position) if interpolate else round(position)
        values.partition(below, axis=1)
        low = values[:, below].copy()
        between = interpolate and position > below
        columns.append(low + (position - below) * (values[:, below + 1 :].min(1) - low) if between else low)
    return torch.from_numpy(np.column_stack(columns))


def tail_of(prob: float) -> float:
    if isinstance(prob, str) or not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, as 0.9 does, not {prob!r}.")
    return (1 - prob) / 2
