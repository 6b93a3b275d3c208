"""The Cholesky factorisation of a Gram matrix whose columns are indexed by level, as in MixedModels.jl.

The columns are, in order:

1. The *nested* factors, the finest first. No row has two levels of one factor, and each level lies in one level of the
   next factor. So all the levels of a factor are eliminated at once, one of its columns at a time, and what they leave
   falls only on their parents and on the tail.
2. The *tail*, which is dense: the *crossed* factors, and then the *given* columns, which are not eliminated.

With a prior precision added to each level's own block, and v = (effects, given), the elimination writes

    vᵀ A v = |R · effects + S · given|² + givenᵀ · remainder · given,      R triangular.

Priors come in a batch, which is the first dimension of whatever depends on them. Levels are the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.patterns import PRODUCT_COST, Pattern
from pyro_regression.tensors import total

MANY_COLUMNS = 200  # from which a dense step takes its gradients directly


class Shape(NamedTuple):
    """Of one factor's effects: how many columns, and how many levels."""

    width: int
    levels: int

    @property
    def size(self) -> int:
        return self.width * self.levels


@dataclass(frozen=True, eq=False)
class Structure:
    nested: tuple[Shape, ...]
    parents: tuple[Tensor, ...]  # for each nested factor but the last: each level's level of the next
    crossed: tuple[Shape, ...]
    pattern: Pattern  # of the finest factor

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.nested + self.crossed

    @property
    def size(self) -> int:
        """Of all the effects."""
        return sum(shape.size for shape in self.shapes)

    @property
    def crossed_size(self) -> int:
        return sum(shape.size for shape in self.crossed)

    @cached_property
    def coarser(self) -> list[tuple[Pattern, Tensor]]:
        """For each nested factor after the first: its pattern, and where the one before it sums into that."""
        steps: list[tuple[Pattern, Tensor]] = []
        for parents, shape in zip(self.parents, self.nested[1:], strict=True):
            steps.append((steps[-1][0] if steps else self.pattern).coarser(parents, shape.levels))
        return steps

    @property
    def numbers(self) -> int:
        """About how many an elimination holds for each member of its batch."""
        height, length = self.pattern.shape
        return sum(shape.width for shape in self.nested) ** 2 * height * length + self.pattern.width**2

    @cached_property
    def cost(self) -> float:
        """About how long it takes, in entry-wise operations."""
        patterns = [self.pattern, *(pattern for pattern, _ in self.coarser)]
        grams = sum(shape.width * pattern.cost for shape, pattern in zip(self.nested, patterns, strict=True))
        return self.numbers + grams + PRODUCT_COST * self.pattern.width**3 / 3


class DenseStep(NamedTuple):
    """The first columns of a batch of dense matrices, eliminated."""

    triangle: Tensor  # Rᵀ
    across: Tensor  # S
    remainder: Tensor
    log_det: Tensor  # of R. It is NaN where a matrix is not positive definite

    @classmethod
    def of(cls, matrix: Tensor, count: int) -> Self:
        own, others = matrix[:, :count].tensor_split([count], dim=2)
        triangle, failed = torch.linalg.cholesky_ex(own)
        across = torch.linalg.solve_triangular(triangle, others, upper=False)
        log_det = triangle.diagonal(dim1=1, dim2=2).log().sum(1).masked_fill(failed != 0, torch.nan)
        step = cls(triangle, across, matrix[:, count:, count:] - across.mT @ across, log_det)
        return step._with_direct_gradients(matrix) if matrix.requires_grad and count >= MANY_COLUMNS else step

    def _with_direct_gradients(self, matrix: Tensor) -> Self:
        """Those of the remainder and the log determinant, which is faster than autograd's way through the Cholesky.

        With A the first block and V = [−A⁻¹ B; I]:  d remainder = Vᵀ · d matrix · V,  d log det R = ½ tr(A⁻¹ dA).
        """
        count = self.triangle.shape[1]
        with torch.no_grad():
            inverse = torch.cholesky_inverse(self.triangle.nan_to_num())
            solved = torch.linalg.solve_triangular(self.triangle.mT, self.across, upper=True)
            V = torch.cat([-solved, eye(solved.shape[2], solved).expand(len(solved), -1, -1)], dim=1)
        change = matrix - matrix.detach()
        return self._replace(
            remainder=self.remainder.detach() + V.mT @ (change @ V),
            log_det=self.log_det.detach() + (inverse.mT * change[:, :count, :count]).sum((1, 2)) / 2,
        )

    def solve(self, noise: Tensor, given: Tensor) -> Tensor:
        """R⁻¹ (noise − S · given). Draws are in rows, and in equal runs: one for each member of the batch."""
        noise, given = (x.unflatten(0, (len(self.triangle), -1)) for x in (noise, given))
        right = noise - given @ self.across.mT
        return torch.linalg.solve_triangular(self.triangle, right, upper=False, left=False).flatten(0, 1)


class _Row(NamedTuple):
    """Of [R, S], for one column of a nested factor and all its levels."""

    inverse_pivot: Tensor  # (batch, level)
    later: Tensor  # (batch, later nested column, level)
    strip: Tensor  # in the tail
    pattern: Pattern


@dataclass(frozen=True, eq=False)
class BlockedGram:
    structure: Structure
    own: Tensor  # (nested column, nested column, level): from the rows of each level of the finest factor
    strips: Tensor  # (nested column, …): likewise, against the tail
    tail: Tensor

    def eliminate(self, precisions: Sequence[Tensor]) -> "BlockedFactor":
        """`precisions` are (batch, column, column), for each factor."""
        structure, pattern = self.structure, self.structure.pattern
        own, strips, tail = self.own[None], self.strips[None], self.tail
        rows: list[list[_Row]] = []
        for at, (shape, precision) in enumerate(zip(structure.nested, precisions, strict=False)):
            if at:
                pattern, places = structure.coarser[at - 1]
                own = summed(own, structure.parents[at - 1], shape.levels)
                strips = summed(strips, places, pattern.shape[1])
            own = own + pad(precision, (0, own.shape[1] - shape.width) * 2)[..., None]
            rows.append([])
            for _ in range(shape.width):
                inverse_pivot = own[:, 0, 0].rsqrt()
                later = own[:, 0, 1:] * inverse_pivot[:, None]
                strip = strips[:, 0] * pattern.spread(inverse_pivot)
                rows[-1].append(_Row(inverse_pivot, later, strip, pattern))
                tail = tail - pattern.gram(strip)
                if later.shape[1]:
                    own = own[:, 1:, 1:].addcmul(later[:, :, None], later[:, None], value=-1)
                    strips = strips[:, 1:].addcmul(pattern.spread(later), strip[:, None], value=-1)
        if not structure.crossed:
            return BlockedFactor(structure, rows, None, tail)
        _add_to_crossed(tail, structure.crossed, precisions[len(structure.nested) :])
        crossed = DenseStep.of(tail, structure.crossed_size)
        return BlockedFactor(structure, rows, crossed, crossed.remainder)


@dataclass(frozen=True, eq=False)
class BlockedFactor:
    structure: Structure
    rows: list[list[_Row]]  # by nested factor
    crossed: DenseStep | None
    remainder: Tensor

    def log_det(self) -> Tensor:
        """Of R."""
        nested = -total([row.inverse_pivot.log().sum(1) for rows in self.rows for row in rows])
        return nested if self.crossed is None else nested + self.crossed.log_det

    def solve(self, noise: Tensor, given: Tensor) -> list[Tensor]:
        """R⁻¹ (noise − S · given), as (draw, column, level) for each factor. The batch is one, or one for each draw."""
        structure = self.structure
        sizes = [shape.levels for shape in structure.nested for _ in range(shape.width)]
        *noises, crossed_noise = noise.split([*sizes, structure.crossed_size], dim=1)
        effects, tail = [], given
        if self.crossed is not None:
            crossed = self.crossed.solve(crossed_noise, given)
            effects, tail = _by_factor(crossed, structure.crossed), torch.cat([crossed, given], dim=1)

        solved: Tensor | None = None  # the later nested columns' effects, for each level of this factor
        for at in reversed(range(len(structure.nested))):
            if solved is not None:
                solved = solved.gather(2, structure.parents[at].expand(*solved.shape[:2], -1))
            for row in reversed(self.rows[at]):
                right = noises.pop() - row.pattern.times(tail, row.strip)
                if solved is not None:
                    right = right - (row.later * solved).sum(1)
                effect = (right * row.inverse_pivot)[:, None]
                solved = effect if solved is None else torch.cat([effect, solved], dim=1)
            assert solved is not None
            effects.insert(0, solved[:, : structure.nested[at].width])
        return effects


def summed(values: Tensor, places: Tensor, count: int) -> Tensor:
    """Add up the last dimension of `values` into `count` places."""
    return values.new_zeros(*values.shape[:-1], count).scatter_add(-1, places.expand_as(values), values)


def _by_factor(flat: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    parts = flat.split([shape.size for shape in shapes], dim=-1) if shapes else ()
    return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _add_to_crossed(tail: Tensor, shapes: Sequence[Shape], precisions: Sequence[Tensor]) -> None:
    """Add each crossed factor's precision to the block of each of its levels."""
    places, values, start = [], [], 0
    for shape, precision in zip(shapes, precisions, strict=True):
        columns = torch.arange(start, start + shape.size, device=tail.device).view(shape)
        places.append((columns[:, None] * tail.shape[-1] + columns).flatten())
        values.append(precision[..., None].expand(len(tail), -1, -1, shape.levels).flatten(1))
        start += shape.size
    tail.flatten(1).index_add_(1, torch.cat(places), torch.cat(values, dim=1))
