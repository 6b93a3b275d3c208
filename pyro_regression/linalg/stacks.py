"""A small matrix for each row of the data, such as the covariance of its linear predictors.

A *stack* is (size, size, row). Loops run over the small dimensions, and each operation takes all the rows, which is
many times faster than a batched call of LAPACK. At size 1 it is scalar arithmetic.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.tensors import total

LEAST_PIVOT = 1e-200  # whose square root still has a finite derivative
KEPT_PIVOT = 1e-9  # the share of a diagonal entry that an earlier column must leave it


def pairs(size: int, device: torch.device) -> Tensor:
    """The rows and the columns of a lower triangle's entries."""
    return torch.tril_indices(size, size, device=device)


def diagonal(stack: Tensor) -> Tensor:
    """(size, row)."""
    return stack.diagonal(dim1=0, dim2=1).T


def with_diagonal(stack: Tensor, values: Tensor) -> Tensor:
    return stack.diagonal_scatter(values.T, dim1=0, dim2=1)


def entries(vectors: Tensor) -> list[Tensor]:
    """Of vectors (…, size, row). A lone one is taken by a view, whose gradient needs no copy."""
    return [vectors.squeeze(-2)] if vectors.shape[-2] == 1 else list(vectors.unbind(-2))


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Of vectors (…, size, row)."""
    products = first * second
    return products.squeeze(-2) if products.shape[-2] == 1 else products.sum(-2)


def times(stack: Tensor, vectors: Tensor) -> Tensor:
    """Each matrix times vectors (…, size, row)."""
    return total(
        [column * entry.unsqueeze(-2) for column, entry in zip(stack.unbind(1), entries(vectors), strict=True)]
    )


def outer(first: Tensor, second: Tensor) -> Tensor:
    """The sum of the outer products of some vectors (vector, size, row)."""
    return torch.stack([(entry[:, None] * second).sum(0) for entry in entries(first)])


def gram(stack: Tensor) -> Tensor:
    """A Aᵀ, for each matrix A. It need not be square."""
    return times(stack, stack)


def cholesky(stack: Tensor) -> Tensor:
    """Lower triangles, from the lower triangles of `stack`.

    Where a matrix is not positive definite, its entries off the diagonal are cut back until it is.
    """
    columns: list[Tensor] = []
    rest = stack
    while len(rest) > 1:
        pivot, rest_below = rest[0, 0].clamp(min=LEAST_PIVOT).sqrt(), rest[1:, 1:]
        limit = ((1 - KEPT_PIVOT) * diagonal(rest_below).detach()).clamp(min=0).sqrt()
        below = (rest[1:, 0] / pivot).clamp(-limit, limit)
        columns.append(pad(torch.cat([pivot[None], below]), (0, 0, len(columns), 0)))
        rest = rest_below.addcmul(below[:, None], below, value=-1)
    last = rest.clamp(min=LEAST_PIVOT).sqrt()
    return torch.stack([*columns, pad(last[0], (0, 0, len(columns), 0))], dim=1) if columns else last


def positive_definite(stack: Tensor) -> Tensor:
    """With the same diagonal, which must be positive. A matrix that is positive definite stays as it is."""
    return stack if len(stack) == 1 else gram(cholesky(stack))


def solve(triangles: Tensor, vectors: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹ times vectors (…, size, row), for the lower triangles L."""
    x, size = entries(vectors), len(triangles)
    for at in range(size):
        x[at] = x[at] / triangles[at, at]
        for later in range(at + 1, size):
            x[later] = x[later] - triangles[later, at] * x[at]
    for at in reversed(range(size)):
        x[at] = x[at] / triangles[at, at]
        for earlier in range(at):
            x[earlier] = x[earlier] - triangles[at, earlier] * x[at]
    return torch.stack(x, dim=-2)
