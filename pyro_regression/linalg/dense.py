"""Routines on dense matrices. A *root* of a matrix G is any A with AᵀA = G."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

HARMLESS_INFLATION = 1e5  # leaves ten of a double's digits
WEAK_EIGENVALUE = 1e-3  # of a correlation matrix: above it, a direction keeps thirteen digits
LEAST_EIGENVALUE = 1e-14  # below it, an eigenvalue is all rounding

# How `add_gram` cuts its product up, from timings.
TALL, SHORTEST_IN_SLABS = 32, 1024  # the rows for each column, and in all, from which cutting pays
CPU_SLABS, GPU_SLABS, GPU_HEIGHT = 8, 256, 2**16  # only a GPU's blocks are that high
FEWEST_IN_STRIPS = 128  # columns, from which strips pay without slabs
STRIPS, NARROWEST_STRIP, WIDEST_STRIP = 4, 16, 128
REGISTER = 4  # a strip's columns are a whole number of SIMD registers


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def with_ones(X: Tensor, centre: Tensor, *last: Tensor) -> Tensor:
    """[1, X − centre, *last], laid out in memory as X is, since transposing would cost more than the rest."""
    height, width = len(X), 1 + X.shape[1] + len(last)
    matrix = X.new_empty(width, height).T if X.stride(0) < X.stride(1) else X.new_empty(height, width)
    torch.sub(X, centre, out=matrix[:, 1 : 1 + X.shape[1]])
    matrix[:, 0] = 1
    for column, values in enumerate(last, 1 + X.shape[1]):
        matrix[:, column] = values
    return matrix


def add_gram(total: Tensor, X: Tensor, weights: Tensor | None = None) -> None:
    """Add a matrix whose `symmetric` part is Xᵀ · diag(weights) · X.

    torch has no symmetric product, so this takes the upper triangle in strips. And it sums over slabs
    of rows, since one product with so small a result would leave cores idle.
    """
    height, width = X.shape
    weighted = X if weights is None else weights[:, None] * X
    is_tall = height >= max(TALL * width, SHORTEST_IN_SLABS)
    if not is_tall and width < FEWEST_IN_STRIPS:
        total += X.T @ weighted
        return
    slabs = math.gcd(height, CPU_SLABS if height < GPU_HEIGHT else GPU_SLABS) if is_tall else 1
    left = X.unflatten(0, (slabs, -1)).mT
    right = weighted.unflatten(0, (slabs, -1))
    strip = REGISTER * math.ceil(min(max(width / STRIPS, NARROWEST_STRIP), WIDEST_STRIP) / REGISTER)
    for start in range(0, width, strip):
        products = left[:, start : start + strip] @ right[:, :, start:]
        products = products[0] if slabs == 1 else products.sum(0, dtype=total.dtype)
        products[:, strip:] *= 2  # these stand for the lower triangle too
        total[start : start + strip, start:] += products


def symmetric(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) / 2


def pseudo_inverse(matrix: Tensor, rtol: float | None = None) -> Tensor:
    """On the CPU. A GPU's SVD is Jacobi's, which is slow on small matrices and loses the values that decide a rank."""
    return torch.linalg.pinv(matrix.cpu(), rtol=rtol).to(matrix.device)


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


def definite_root(gram: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A root and its inverse, with each eigenvalue replaced by its size, and none left at zero. And those of the
    columns' correlations, in rising order.
    """
    scaled, norms = _unit_diagonal(gram)
    values, vectors = torch.linalg.eigh(scaled)
    lengths = values.abs().clamp(min=LEAST_EIGENVALUE).sqrt()
    return lengths[:, None] * vectors.T * norms, vectors / lengths / norms[:, None], values


def worst_inflation(gram: Tensor) -> float:
    """The largest variance inflation factor of the columns behind `gram`, by which it multiplies rounding errors."""
    root, failed = torch.linalg.cholesky_ex(_unit_diagonal(gram)[0], upper=True)
    return math.inf if failed else float(invert_upper(root).square().sum(1).max())


class Preconditioner(NamedTuple):
    """A change of columns under which they are nearly orthonormal."""

    basis: Tensor
    inverse: Tensor
    weak: int  # how many of its first directions the Gram matrix has lost digits in


def preconditioner(gram: Tensor) -> Preconditioner | None:
    """For the columns behind `gram`. None, if it keeps ten digits as it is."""
    if worst_inflation(gram) < HARMLESS_INFLATION:
        return None
    root, inverse, values = definite_root(gram)
    return Preconditioner(inverse, root, int((values < WEAK_EIGENVALUE).sum()))
