"""Minimise a convex quadratic plus an L1 penalty, with exact zeros."""

import torch
from torch import Tensor

TOLERANCE = 1e-11  # on the optimality conditions, relative to the penalty


def solve_lasso(root: Tensor, diagonal: Tensor, slope: Tensor, penalty: Tensor, start: Tensor) -> Tensor:
    """The x that minimises ½ Δᵀ P Δ − slopeᵀ Δ + Σ penalty · |x|, where Δ = x − start and P = rootᵀ root + diag.

    An active-set method. With the signs of the non-zero entries held, the problem is a linear system;
    each round lets in the entries that would most like to leave zero, and solves that system.
    """
    x, norms = start.clone(), (root.square().sum(0) + diagonal).sqrt()
    best = torch.inf
    while True:
        change = x - start
        image = root @ change
        objective = float(
            image @ image / 2 + change @ (diagonal * change / 2 - slope) + penalty @ (x.abs() - start.abs())
        )
        pull = slope - image @ root - diagonal * change
        active = (x != 0) | (penalty == 0)
        excess = torch.where(active, 0, pull.abs() - penalty * (1 + TOLERANCE)) / norms
        entering = excess.topk(min(len(x), max(int(active.sum()), 8)))
        entering_columns = entering.indices[entering.values > 0]
        if not objective < best or (best < torch.inf and not len(entering_columns)):
            return x
        best = objective

        columns = torch.cat([active.nonzero()[:, 0], entering_columns])
        signs = torch.where(active, x, pull).sign()[columns] * (penalty[columns] > 0)
        force = pull[columns] - penalty[columns] * signs
        x[columns] = _descend(_gram(root, diagonal, columns), force, x[columns], signs)


def solve_active(root: Tensor, diagonal: Tensor, active: Tensor, right: Tensor) -> Tensor:
    """P⁻¹ · right within the `active` entries, and zero elsewhere."""
    columns = active.nonzero()[:, 0]
    return torch.zeros_like(right).index_copy(0, columns, _solve(_gram(root, diagonal, columns), right[columns]))


def _gram(root: Tensor, diagonal: Tensor, columns: Tensor) -> Tensor:
    chosen = root[:, columns]
    return torch.addmm(diagonal[columns].diag(), chosen.T, chosen)


def _solve(gram: Tensor, right: Tensor) -> Tensor:
    """A slight ridge lets dependent columns through. The step is then long, and ends where one reaches zero."""
    diagonal = gram.diagonal()
    for ridge in (1e-14, 1e-12, 1e-10, 1e-8):
        factor, failed = torch.linalg.cholesky_ex(gram + (ridge * diagonal + 1e-300).diag())
        if not failed:
            break
    return torch.cholesky_solve(right, factor)


def _descend(gram: Tensor, force: Tensor, x: Tensor, signs: Tensor) -> Tensor:
    """Go to the minimum with these signs held, and leave at zero each entry that reaches it on the way."""
    x, kept = x.clone(), torch.arange(len(x), device=x.device)
    while True:
        step = _solve(gram, force[:, None])[:, 0]
        here = x[kept]
        crossing = (here + step) * signs < 0
        if not crossing.any():
            return x.index_add_(0, kept, step)
        fractions = torch.where(crossing, -here / step, 1)
        leaving = crossing & (fractions <= fractions.min())
        move = torch.where(leaving, -here, step * fractions.min())
        # Stopping every crossing entry at zero drops many at once. It is taken where it gains more.
        leap = torch.where(crossing, -here, step)
        if move.any() and leap @ (force - gram @ leap / 2) > move @ (force - gram @ move / 2):
            move, leaving = leap, crossing
        x.index_add_(0, kept, move)
        staying = (~leaving).nonzero()[:, 0]
        force = (force - gram @ move)[staying]
        kept, signs, gram = kept[staying], signs[staying], gram[staying][:, staying]
