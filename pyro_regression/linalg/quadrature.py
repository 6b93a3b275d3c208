"""Expectations under a Normal, by Gauss–Hermite quadrature: E f(x) ≈ Σᵢ weightᵢ · f(mean + sd · nodeᵢ)."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

# For a Normal whose sd is under each limit, in units of the integrand's own features, the nodes that suffice.
ORDERS = ((0.05, 2), (0.25, 3), (0.6, 6), (1.5, 12))
HIGHEST_ORDER = 32


def quadrature_order(sd: float) -> int:
    return next((order for limit, order in ORDERS if sd < limit), HIGHEST_ORDER)


@cache
def normal_quadrature(order: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes and weights for the standard Normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return torch.from_numpy(nodes).to(device), torch.from_numpy(weights / weights.sum()).to(device)


@cache
def product_quadrature(orders: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes (node, dimension) and weights for independent standard Normals, with these orders."""
    weights = torch.ones(1, dtype=torch.float64, device=device)
    nodes = weights.new_zeros(1, 0)
    for order in orders:
        next_nodes, next_weights = normal_quadrature(order, device)
        nodes = torch.column_stack([nodes.repeat_interleave(order, 0), next_nodes.repeat(len(nodes))])
        weights = torch.outer(weights, next_weights).flatten()
    return nodes, weights


def normal_expectation(f: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor, order: int) -> Tensor:
    """E f(x) for x ~ Normal(mean, variance), element by element."""
    nodes, weights = normal_quadrature(order, mean.device)
    points = mean + variance.sqrt() * nodes.reshape(-1, *[1] * mean.ndim)
    return torch.tensordot(weights, f(points), dims=1)
