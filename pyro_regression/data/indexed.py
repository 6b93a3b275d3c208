"""A design whose columns are indexed by level: each row has one level of each factor, and a few dense columns.

A row may have several linear predictors, so its values are vectors and its weight is a matrix: see `linalg/stacks`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.alerts import listing
from pyro_regression.linalg import stacks
from pyro_regression.linalg.blocked import BlockedGram, Shape, Structure, summed
from pyro_regression.linalg.patterns import PAIR_COST, FullPattern, Pattern, SparsePattern
from pyro_regression.tensors import total

MOST_DENSE_COLUMNS = 10_000  # their matrix takes 800 MB, and an elimination holds several
MOST_NUMBERS = 200_000_000  # of the finest factor against those columns, or of its pairs of them
SMALL_COST = 1e5  # of a Gram matrix, below which a full pattern's fewer operations outweigh its zeros


class Indexed(NamedTuple):
    """One factor's part of the design."""

    name: str
    codes: Tensor  # (row)
    levels: int  # how many
    columns: Tensor  # (column, row)
    has_intercept: bool  # whether the first column is all ones
    loading: Tensor  # (predictor): how much of its effects each linear predictor gets

    @property
    def shape(self) -> Shape:
        return Shape(len(self.columns), self.levels)

    def times(self, effects: Tensor) -> Tensor:
        """(draw, predictor, row), for effects (draw, column, level)."""
        by_row = effects.gather(2, self.codes.expand(*effects.shape[:2], -1))
        if not self.has_intercept or len(self.columns) > 1:
            by_row = (by_row * self.columns).sum(1, keepdim=True)
        return self._loaded(by_row)

    @property
    def by_predictor(self) -> Tensor:
        """(column, predictor, row)."""
        return self._loaded(self.columns[:, None])

    def _loaded(self, values: Tensor) -> Tensor:
        return values if len(self.loading) == 1 else values * self.loading[:, None]


@dataclass(frozen=True, eq=False)
class IndexedDesign:
    factors: tuple[Indexed, ...]  # in the order of `structure`
    dense: Tensor  # (column, predictor, row)
    structure: Structure
    crossed_columns: Tensor  # (entry, row): where each row's entries of the crossed factors lie in the tail
    crossed_places: Tensor  # (entry, row): and along a flattened strip
    given_places: Tensor  # (given column, level): where the finest factor meets those along a flattened strip

    @classmethod
    def of(cls, factors: Sequence[Indexed], dense: Tensor) -> Self:
        nested, parents, crossed = arranged(factors)
        finest, device = nested[0], dense.device
        *starts, crossed_size = accumulate((each.shape.size for each in crossed), initial=0)
        width = crossed_size + len(dense) + 1
        if width > MOST_DENSE_COLUMNS:
            raise _too_large(nested, crossed, f"{width:,} dense columns, but the limit is {MOST_DENSE_COLUMNS:,}")
        entries = [
            start + column * each.levels + each.codes
            for each, start in zip(crossed, starts, strict=True)
            for column in range(len(each.columns))
        ]
        columns = torch.stack(entries) if entries else finest.codes.new_empty(0, len(finest.codes))
        given = torch.arange(crossed_size, width, device=device)[:, None]
        levels = torch.arange(finest.levels, device=device)

        pattern: Pattern = FullPattern(width, finest.levels)
        places = columns * finest.levels + finest.codes, given * finest.levels + levels
        numbers = float(width * finest.levels)
        if crossed and pattern.cost > SMALL_COST:
            meetings = [torch.broadcast_tensors(finest.codes, columns), torch.broadcast_tensors(levels, given)]
            flat = (torch.cat([part.flatten() for part in parts]) for parts in zip(*meetings, strict=True))
            sparse, found = SparsePattern.of(width, finest.levels, *flat)
            if sparse.cost < pattern.cost or numbers > MOST_NUMBERS:
                of_crossed, of_given = found.tensor_split([columns.numel()])
                pattern, numbers = sparse, sparse.cost / PAIR_COST
                places = of_crossed.view_as(columns), of_given.view(len(given), -1)
        if numbers > MOST_NUMBERS:
            raise _too_large(
                nested, crossed, f"{numbers:,.0f} numbers to relate them, but the limit is {MOST_NUMBERS:,}"
            )
        nested_shapes = tuple(each.shape for each in nested)
        crossed_shapes = tuple(each.shape for each in crossed)
        structure = Structure(nested_shapes, tuple(parents), crossed_shapes, pattern)
        return cls((*nested, *crossed), dense, structure, columns, *places)

    def __len__(self) -> int:
        return self.dense.shape[2]

    def times(self, given: Tensor, effects: Sequence[Tensor]) -> Tensor:
        """(draw, predictor, row), for the dense columns' coefficients and each factor's effects."""
        of_factors = total([factor.times(own) for factor, own in zip(self.factors, effects, strict=True)])
        return torch.addmm(of_factors.flatten(1), given, self.dense.flatten(1)).view(of_factors.shape)

    def gram(self, weights: Tensor, weighted_y: Tensor, y_square: Tensor | float) -> BlockedGram:
        """Of [Z, y] under these weights. `y_square` is its last entry."""
        structure, finest = self.structure, self.factors[0]
        nested = torch.cat([each.by_predictor for each in self.factors[: len(structure.nested)]])
        crossed = torch.cat([nested[:0], *(each.by_predictor for each in self.factors[len(structure.nested) :])])
        weighted = torch.cat([stacks.times(weights, self.dense), weighted_y[None]])  # the given columns
        weighted_crossed = stacks.times(weights, crossed)

        def by_level(values: Tensor) -> Tensor:
            return summed(values, finest.codes, finest.levels)

        height, length = structure.pattern.shape
        strips = []
        for column in nested:
            strip = summed(
                by_level(stacks.dot(weighted, column)).flatten(), self.given_places.flatten(), height * length
            )
            of_crossed = stacks.dot(weighted_crossed, column)
            strips.append(strip.scatter_add(0, self.crossed_places.flatten(), of_crossed.flatten()))
        own = torch.stack([by_level(stacks.dot(nested, stacks.times(weights, column))) for column in nested])

        upper = self.dense.flatten(1) @ weighted.flatten(1).T
        tail = torch.cat([upper, pad(upper[:, -1], (0, 1))[None]])
        tail[-1, -1] = y_square
        if structure.crossed:
            tail = self._with_crossed(tail, crossed, weighted_crossed, weighted)
        return BlockedGram(structure, own, torch.stack(strips).unflatten(1, (height, length)), tail)

    def _with_crossed(self, given: Tensor, crossed: Tensor, weighted_crossed: Tensor, weighted: Tensor) -> Tensor:
        size, columns = self.structure.crossed_size, self.crossed_columns
        products = stacks.dot(weighted_crossed[:, None], crossed).flatten()
        own = summed(products, (columns[:, None] * size + columns).flatten(), size**2).view(size, size)
        across = total(
            [summed(stacks.dot(weighted, values), at, size) for values, at in zip(crossed, columns, strict=True)]
        )
        return torch.cat([torch.cat([own, across.T], dim=1), torch.cat([across, given], dim=1)])


def arranged(factors: Sequence[Indexed]) -> tuple[list[Indexed], list[Tensor], list[Indexed]]:
    """The chain of nested factors that holds the most effects, its levels' parents, and the factors crossed with it."""
    ordered = sorted(factors, key=lambda each: each.levels, reverse=True)
    chains: list[tuple[list[int], list[Tensor]]] = []  # the best that ends in each factor
    for at, coarse in enumerate(ordered):
        links = [(chain, links, _parents(ordered[chain[-1]], coarse)) for chain, links in chains]
        options = [([*chain, at], [*links, parents]) for chain, links, parents in links if parents is not None]
        chains.append(max([([at], []), *options], key=lambda option: _size(ordered, option[0])))
    chain, parents = max(chains, key=lambda option: _size(ordered, option[0]))
    return [ordered[at] for at in chain], parents, [each for at, each in enumerate(ordered) if at not in chain]


def _size(factors: Sequence[Indexed], chain: list[int]) -> int:
    return sum(factors[at].shape.size for at in chain)


def _parents(fine: Indexed, coarse: Indexed) -> Tensor | None:
    """Each level's level of `coarse`, if it has only one."""
    parents = fine.codes.new_zeros(fine.levels).index_put((fine.codes,), coarse.codes)
    return parents if torch.equal(parents[fine.codes], coarse.codes) else None


def _too_large(nested: list[Indexed], crossed: list[Indexed], need: str) -> ValueError:
    others = f"the factors {listing(each.name for each in crossed)}, which cross it, and " if crossed else ""
    return ValueError(
        f"Beside {nested[0].name!r} and any factors nested with it, {others}the coefficients need {need}. "
        "Merge rare levels, or drop a term."
    )
