"""The neutral coding of X, in which the default priors are independent.

Independent priors on the reported coefficients would depend on which level is the baseline, and on where a number in an
interaction has its zero. So the columns are rewritten as *blocks*, one for each set of factors and set of numbers that
the model multiplies:

1. A factor enters a block as orthonormal contrasts of its levels. Independent Normals on those make the levels
   exchangeable. They are scaled so that the difference of two levels has the prior's own scale.
2. A block's numbers are replaced by their residuals on the blocks with the same factors and fewer numbers. In `x * g`
   that centres x, so that g's block compares the levels at x's mean.
3. Where a full set of dummies stands in for the intercept, one value is the mean of the linear predictor.

Each block takes some of the places of the product of variables that first spans it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product as every_choice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Moments
from pyro_regression.data.moments import ROUNDING
from pyro_regression.data.structure import Product, Variable
from pyro_regression.linalg.dense import pseudo_inverse


class Key(NamedTuple):
    """The labels of what a block multiplies."""

    factors: frozenset[str]
    numbers: frozenset[str]


CONSTANT = Key(frozenset(), frozenset())


class Block(NamedTuple):
    key: Key
    owner: Product
    places: Tensor  # (contrast, number): its values' positions among the `columns` of `Contrasts`
    mass: float  # the sum of its squared contrasts, which is the same at every level


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Step 1, which needs no data: the products' columns are  X = Ψ · matrix + constant,  for the blocks' columns Ψ."""

    columns: Tensor  # of X, that the products hold
    blocks: list[Block]  # those with fewer numbers first
    matrix: Tensor
    constant: Tensor

    @classmethod
    def of(cls, products: Sequence[Product], device: torch.device) -> Self:
        columns = [column for product in products for column in product.columns]
        matrix, constant = np.zeros((len(columns), len(columns))), np.zeros(len(columns))
        places: dict[Key, np.ndarray] = {}
        blocks, start = [], 0
        for product in products:
            own, free = slice(start, start + len(product.columns)), start
            for key, part, is_spanned in _parts(product):
                if is_spanned:
                    places[key] = free + np.arange(part[..., 0].size).reshape(part.shape[:2])
                    free += places[key].size
                    levels = [each.levels for each in product.variables if each.label in key.factors]
                    mass = math.prod((1 - 1 / count) / 2 for count in levels)
                    blocks.append(Block(key, product, torch.from_numpy(places[key]).to(device), mass))
                if key in places:
                    matrix[places[key], own] = part
                elif key == CONSTANT:
                    constant[own] = part[0, 0]
            start = own.stop
        blocks.sort(key=lambda block: len(block.key.numbers))
        tensors = (torch.from_numpy(each).to(device) for each in (matrix, constant))
        return cls(torch.tensor(columns, device=device), blocks, *tensors)

    def centred(self, moments: Moments, has_constant: bool) -> tuple[Tensor, Tensor]:
        """Steps 2 and 3. The rows (value, feature) that take the coefficients to the values, and each value's spread:
        the typical size of what it multiplies.
        """
        ones = moments.root[:, :1]
        X = moments.columns(centred=False)[:, self.columns]
        psi = torch.linalg.solve(self.matrix, X - ones * self.constant, left=False)
        matrix, spreads = self.matrix.clone(), torch.ones_like(self.constant)
        for block in self.blocks:
            if not block.key.numbers:
                continue
            original = _pooled(psi, block)
            margins = [each for each in self.blocks if _is_margin(each.key, block.key)]
            regressors = [_pooled(psi, each) for each in margins]
            if has_constant and not block.key.factors:
                regressors.append(ones)
            residual = original
            if regressors:
                residual, slopes = _regress(original, torch.cat(regressors, dim=1))
                psi[:, block.places] = residual.unflatten(0, (len(psi), -1))
                for margin in margins:
                    own_slopes, slopes = slopes.tensor_split([margin.places.shape[1]])
                    matrix[margin.places] += own_slopes @ self.matrix[block.places]
            spreads[block.places] = _typical_size(residual, original) / (moments.count * block.mass) ** 0.5

        rows = matrix.new_zeros(len(matrix), len(moments.gap)).index_copy(1, self.columns, matrix)
        for block in self.blocks:
            if block.key == CONSTANT:
                rows[block.places] = moments.mean[:-1]
        return rows, spreads


def _parts(product: Product) -> Iterator[tuple[Key, np.ndarray, bool]]:
    """The product's columns in terms of each block that they reach, as (contrast, number, column).

    A factor's column is its mean over the levels plus contrasts. The product spans a block unless it takes the mean
    of a factor that has only contrasts for columns.
    """
    variables = product.variables
    numbers = frozenset(each.label for each in variables if not each.is_factor)
    for is_contrasted in every_choice(*([False, True] if each.is_factor else [False] for each in variables)):
        pieces = [_piece(each, contrasted) for each, contrasted in zip(variables, is_contrasted, strict=True)]
        part = reduce(np.kron, reversed(pieces)).reshape(
            *(len(piece) for piece in reversed(pieces)), len(product.columns)
        )
        # Every product must order a block's entries alike: by its factors' labels, and then by its numbers'.
        order = sorted(range(len(variables)), key=lambda at: (not variables[at].is_factor, variables[at].label))
        part = part.transpose(*(len(variables) - 1 - at for at in order), len(variables))
        factors = frozenset(each.label for each, contrasted in zip(variables, is_contrasted, strict=True) if contrasted)
        is_spanned = all(each.is_full or not each.is_factor or each.label in factors for each in variables)
        width = math.prod(each.width for each in variables if not each.is_factor)
        if part.size:
            yield Key(factors, numbers), part.reshape(-1, width, len(product.columns)), is_spanned


def _piece(variable: Variable, is_contrasted: bool) -> np.ndarray:
    if variable.coding is None:
        return np.eye(variable.width)
    if not is_contrasted:
        return variable.coding.mean(0, keepdims=True)
    # Helmert's contrasts, each level against the mean of those before it, with a squared length of 2.
    before = np.arange(1, len(variable.coding))[:, None]
    return (variable.coding[1:] - variable.coding.cumsum(0)[:-1] / before) * np.sqrt(2 * before / (before + 1))


def _is_margin(key: Key, of: Key) -> bool:
    return key.factors == of.factors and key.numbers < of.numbers and key != CONSTANT


def _pooled(psi: Tensor, block: Block) -> Tensor:
    """The block's columns with its contrasts stacked as more rows. Their Gram matrix is `mass` times the numbers'."""
    return psi[:, block.places].flatten(0, 1)


def _regress(y: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
    norms = X.norm(dim=0).clamp(min=torch.finfo(X.dtype).tiny ** 0.5)
    slopes = pseudo_inverse(X / norms, rtol=ROUNDING**0.5) @ y / norms[:, None]
    return y - X @ slopes, slopes


def _typical_size(residual: Tensor, original: Tensor) -> Tensor:
    """As in `Moments.sds`, a residual that is all rounding is replaced by the original's size, or by 1."""
    size, whole = residual.norm(dim=0), original.norm(dim=0)
    return torch.where(size > ROUNDING**0.75 * whole, size, torch.where(whole > 0, whole, 1))
