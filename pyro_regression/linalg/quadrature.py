"""Expectations under a Normal, by Gauss–Hermite quadrature: E f(x) ≈ Σᵢ weightᵢ · f(mean + sd · nodeᵢ)."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pyro_regression.linalg import stacks

# For a Normal whose sd is under each limit, in units of the integrand's own features, the nodes that suffice.
ORDERS = ((0.05, 2), (0.25, 3), (0.6, 6), (1.5, 12))
LOWEST_ORDER, HIGHEST_ORDER = 2, 32
MOST_IN_A_PRODUCT = 2  # dimensions
PAIRS = {1: 1, 2: 1, 3: 1, 6: 4}  # of nodes for each dimension beyond that, by the order. A higher one takes the most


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


@cache
def cubature(orders: tuple[int, ...], most: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """As `product_quadrature`, but with about `most` nodes at most, in any number of dimensions.

    Beyond two, the nodes are opposite pairs of fixed Normal draws, whitened. That is exact for cubics, from two nodes
    a dimension (Stroud 1971).
    """
    if len(orders) <= MOST_IN_A_PRODUCT or max(orders) == 1:
        while math.prod(orders) > most:
            orders = tuple(min(order, max(orders) - 1) for order in orders)
        return product_quadrature(orders, device)
    size = len(orders)
    pairs = max(size, min(PAIRS.get(max(orders), most) * size, most // 2))
    left, _, right = np.linalg.svd(np.random.default_rng(0).standard_normal((pairs, size)), full_matrices=False)
    nodes = torch.from_numpy(pairs**0.5 * left @ right).to(device)
    return torch.cat([nodes, -nodes]), nodes.new_full((2 * pairs,), 1 / (2 * pairs))


def joint_expectation(
    f: Callable[[list[Tensor]], Tensor], means: list[Tensor], covariance: Tensor, rule: tuple[Tensor, Tensor]
) -> Tensor:
    """E f(x) for each row's Normal vector x. Each entry's mean is (…, row), and f is given them as (node, …, row)."""
    nodes, weights = rule
    points = [
        mean + (nodes @ factor).unflatten(0, (-1, *[1] * (mean.ndim - 1)))
        for mean, factor in zip(means, stacks.cholesky(covariance), strict=True)
    ]
    return torch.tensordot(weights, f(points), dims=1)


def normal_expectation(f: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor, order: int) -> Tensor:
    """E f(x) for x ~ Normal(mean, variance), element by element."""
    nodes, weights = normal_quadrature(order, mean.device)
    points = mean + variance.sqrt() * nodes.reshape(-1, *[1] * mean.ndim)
    return torch.tensordot(weights, f(points), dims=1)
