"""Tensor routines that know nothing of regression."""

import math
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

EPSILON = torch.finfo(torch.float64).eps


def moved(item: Any, device: torch.device, dtype: torch.dtype = torch.float64) -> Any:
    """A copy of `item` with the tensors inside it, at any depth, on `device`."""
    clones: dict[int, Any] = {}  # a transform and its inverse refer to each other

    def copy(item: Any) -> Any:
        if isinstance(item, Tensor):
            return item.detach().to(device, dtype if item.is_floating_point() else None)
        if isinstance(item, dict):
            return {key: copy(value) for key, value in item.items()}
        if type(item) in (list, tuple):
            return type(item)(map(copy, item))
        if not isinstance(item, Distribution | Transform) and not is_dataclass(type(item)):
            return item
        if id(item) not in clones:
            clone = clones[id(item)] = object.__new__(type(item))
            vars(clone).update(copy(vars(item)))
        return clones[id(item)]

    return copy(item)


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def in_pieces(f: Callable[[Tensor], dict[str, Tensor]], x: Tensor, width: int) -> dict[str, Tensor]:
    """`f(x)` for a row-wise `f` that works on `width` numbers a row, without temporaries as large as its result."""
    size, results = max(2**18 // max(width, 1), 64), dict[str, Tensor]()
    for start in range(0, len(x), size):
        for name, values in f(x[start : start + size]).items():
            if name not in results:
                results[name] = values.new_empty(len(x), *values.shape[1:])
            results[name][start : start + size] = values
    return results


def with_ones(X: Tensor, centre: Tensor, *last: Tensor) -> Tensor:
    """[1, X − centre, *last], laid out in memory as X is, since transposing would cost more than the rest."""
    height, width = len(X), 1 + X.shape[1] + len(last)
    matrix = X.new_empty(width, height).T if X.stride(0) < X.stride(1) else X.new_empty(height, width)
    torch.sub(X, centre, out=matrix[:, 1 : 1 + X.shape[1]])
    matrix[:, 0] = 1
    for column, values in enumerate(last, 1 + X.shape[1]):
        matrix[:, column] = values
    return matrix


def weighted_gram(X: Tensor, weights: Tensor | None = None) -> Tensor:
    """Xᵀ · diag(weights) · X.

    torch has no symmetric product, so this takes the upper triangle in strips. And it sums over slabs
    of rows, since one product with so small a result would leave cores idle.
    """
    (height, width), weighted = X.shape, X if weights is None else weights[:, None] * X
    if height < max(32 * width, 1024):
        return X.T @ weighted
    slabs = math.gcd(height, 8 if height < 2**16 else 256)
    left, right = X.unflatten(0, (slabs, -1)).mT, weighted.unflatten(0, (slabs, -1))
    upper, strip = X.new_zeros(width, width, dtype=torch.float64), 4 * math.ceil(max(width / 4, 16) / 4)
    for start in range(0, width, strip):
        upper[start : start + strip, start:] = (left[:, start : start + strip] @ right[:, :, start:]).sum(
            0, dtype=upper.dtype
        )
    return upper.triu() + upper.triu(1).T


def invert_upper(triangle: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(triangle, eye(len(triangle), triangle), upper=True)


def triangular_root(matrix: Tensor) -> Tensor:
    """The upper triangle with a non-negative diagonal that has the same Gram matrix as `matrix`."""
    triangle = torch.linalg.qr(matrix, mode="r").R
    return triangle * torch.where(triangle.diagonal() < 0, -1, 1)[:, None]


def _unit_diagonal(gram: Tensor) -> tuple[Tensor, Tensor]:
    norms = gram.diagonal().abs().sqrt()
    norms = torch.where(norms > 0, norms, 1)
    return gram / norms / norms[:, None], norms


def psd_root(gram: Tensor) -> Tensor:
    """A matrix whose Gram matrix is `gram`, with any negative eigenvalues taken as zero."""
    is_empty = gram.diagonal() == 0  # a flat prior leaves such a row, and need not cost the eigenvalues
    root, failed = torch.linalg.cholesky_ex(gram + is_empty.diag(), upper=True)
    if not failed:
        return root.masked_fill_(is_empty[:, None], 0)
    scaled, norms = _unit_diagonal(gram)
    values, vectors = torch.linalg.eigh(scaled)
    return values.clamp(min=0).sqrt()[:, None] * vectors.T * norms


def worst_inflation(gram: Tensor) -> float:
    """The largest variance inflation factor of the columns behind `gram`, by which it multiplies rounding errors."""
    root, failed = torch.linalg.cholesky_ex(_unit_diagonal(gram)[0], upper=True)
    return math.inf if failed else float(invert_upper(root).square().sum(1).max())


def preconditioner(gram: Tensor) -> tuple[Tensor, Tensor, int] | None:
    """A basis in which the columns behind `gram` are nearly orthonormal, its inverse, and how many of its
    first directions are weak. None, if the Gram matrix keeps ten digits as it is.
    """
    if worst_inflation(gram) < 1e5:
        return None
    scaled, norms = _unit_diagonal(gram)
    values, vectors = torch.linalg.eigh(scaled)
    lengths = values.clamp(min=1e-14).sqrt()
    return vectors / lengths / norms[:, None], lengths[:, None] * vectors.T * norms, int((values < 1e-3).sum())


@cache
def normal_quadrature(order: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Gauss–Hermite nodes and weights for an expectation under the standard Normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return torch.from_numpy(nodes).to(device), torch.from_numpy(weights / weights.sum()).to(device)


def quadrature_order(width: float) -> int:
    """The nodes needed for a Normal that is `width` times as wide as the integrand's features."""
    return next((order for limit, order in [(0.05, 2), (0.25, 3), (0.6, 6), (1.5, 12)] if width < limit), 32)


def normal_expectation(f: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor, order: int) -> Tensor:
    """E f(x) for x ~ Normal(mean, variance), element by element."""
    nodes, weights = normal_quadrature(order, mean.device)
    points = mean + variance.sqrt() * nodes.reshape(-1, *[1] * mean.ndim)
    return torch.tensordot(weights, f(points), dims=1)
