"""Which columns of a matrix's dense tail each level of a factor meets, and the products that follow from that.

A *strip* holds one number for each such meeting. Its last two dimensions are the pattern's `shape`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

# The time of one operation, in that of an entry-wise one: a multiply-add in a matrix product, and a scattered pair.
PRODUCT_COST, PAIR_COST = 1 / 16, 3.0


@dataclass(frozen=True, eq=False)
class FullPattern:
    """Every level meets every column."""

    width: int  # of the tail
    count: int  # of the levels

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, self.count

    @property
    def cost(self) -> float:
        """Of `gram`."""
        return PRODUCT_COST * self.count * self.width**2

    def spread(self, by_level: Tensor) -> Tensor:
        """(…, level), so that it multiplies a strip."""
        return by_level[..., None, :]

    def gram(self, strip: Tensor) -> Tensor:
        """W Wᵀ (batch, column, column), for the matrix W (column, level) that the strip stands for."""
        return strip @ strip.mT

    def times(self, x: Tensor, strip: Tensor) -> Tensor:
        """x W, for x (draw, column). The draws are in equal runs, one for each strip of the batch."""
        return (x.unflatten(0, (len(strip), -1)) @ strip).flatten(0, 1)

    def coarser(self, parents: Tensor, count: int) -> tuple[Self, Tensor]:
        """The pattern of the levels' parents, and where each place along a strip goes in theirs."""
        return type(self)(self.width, count), parents


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """A list of the meetings, in the order of their levels and then of their columns."""

    width: int
    count: int
    levels: Tensor
    columns: Tensor

    @classmethod
    def of(cls, width: int, count: int, levels: Tensor, columns: Tensor) -> tuple[Self, Tensor]:
        """From meetings that may repeat. Also returns the place of each along a strip."""
        keys, places = (levels * width + columns).unique(return_inverse=True)
        return cls(width, count, keys // width, keys % width), places

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.levels)

    @cached_property
    def cost(self) -> float:
        return PAIR_COST * float(self._lengths.double().square().sum()) / 2

    def spread(self, by_level: Tensor) -> Tensor:
        return by_level.gather(-1, self.levels.expand(*by_level.shape[:-1], -1))[..., None, :]

    def gram(self, strip: Tensor) -> Tensor:
        return torch.stack([_SparseGram.apply(values, self) for values in strip[:, 0]])

    def times(self, x: Tensor, strip: Tensor) -> Tensor:
        runs = zip(x.unflatten(0, (len(strip), -1)), strip[:, 0], strict=True)
        return torch.cat([self._levels_times(run.T, values).T for run, values in runs])

    def coarser(self, parents: Tensor, count: int) -> tuple[Self, Tensor]:
        return self.of(self.width, count, parents[self.levels], self.columns)

    def _levels_times(self, matrix: Tensor, values: Tensor) -> Tensor:
        """Wᵀ · matrix."""
        starts = self._lengths.cumsum(0) - self._lengths
        return embedding_bag(self.columns, matrix.contiguous(), starts, mode="sum", per_sample_weights=values)

    @cached_property
    def _lengths(self) -> Tensor:
        return self.levels.bincount(minlength=self.count)

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each two meetings of one level, and their place in the upper triangle of the flattened Gram matrix."""
        meetings = torch.arange(len(self.levels), device=self.levels.device)
        later = self._lengths.cumsum(0)[self.levels] - meetings - 1
        first = meetings.repeat_interleave(later)
        ranks = torch.arange(len(first), device=first.device) - pad(later.cumsum(0), (1, 0))[first]
        second = first + 1 + ranks
        return first.int(), second.int(), self.columns[first] * self.width + self.columns[second]


Pattern: TypeAlias = FullPattern | SparsePattern

PAIRS_AT_ONCE = 2**16  # that stay in a CPU's cache


class _SparseGram(torch.autograd.Function):
    """Autograd would keep several numbers for each pair. Here the pairs are only ever visited in pieces."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, values: Tensor, pattern: SparsePattern) -> Tensor:
        ctx.save_for_backward(values)
        ctx.pattern = pattern  # type: ignore[attr-defined]
        upper = values.new_zeros(pattern.width, pattern.width)
        for first, second, places in zip(*(part.split(PAIRS_AT_ONCE) for part in pattern.pairs), strict=True):
            upper.view(-1).scatter_add_(0, places, values.index_select(0, first).mul_(values.index_select(0, second)))
        gram = upper + upper.T
        gram.diagonal().index_add_(0, pattern.columns, values.square())
        return gram

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, by_gram: Tensor) -> tuple[Tensor, None]:
        (values,), pattern = ctx.saved_tensors, ctx.pattern  # type: ignore[attr-defined]
        by_upper = (by_gram + by_gram.T).contiguous()
        by_values = by_upper.diagonal()[pattern.columns] * values
        for first, second, places in zip(*(part.split(PAIRS_AT_ONCE) for part in pattern.pairs), strict=True):
            by_pair = by_upper.view(-1).index_select(0, places)
            by_values.index_add_(0, first, by_pair * values.index_select(0, second))
            by_values.index_add_(0, second, by_pair * values.index_select(0, first))
        return by_values, None
