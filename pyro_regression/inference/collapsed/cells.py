"""Draws given thousands of θ, where only a few dozen factorisations can be afforded.

The draws of θ are cut into equal cells, each time across the entry that varies most. One *node* stands for each cell,
and what depends on θ is drawn there for all the cell's members. The nodes have the mean and covariance of all the
draws, so they are a quadrature rule of degree two, and a stratified sample for what that misses.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.linalg.dense import pseudo_inverse
from pyro_regression.model import Sites

MOST_EFFECT_NUMBERS = 2**24  # draws × effects that a fit keeps
FEWEST_KEPT = 256  # draws of the effects, however many those are
MOST_CELLS, FEWEST_CELLS = 256, 8
CELLS_PER_ENTRY = 5  # of θ, at least
CELL_BUDGET = 2e7  # entry-wise operations that may go into more cells than that


class AtNode(NamedTuple):
    """What one cell's members get."""

    draws: Sites
    effects: Sites  # for those that are kept
    means: Sites  # a batch of one


class Cells(NamedTuple):
    order: Tensor  # of the draws, which deals them to the cells in turn
    nodes: Tensor
    kept: int  # how many of the first draws get group effects

    @classmethod
    def of(cls, theta: Tensor, cost: float, effects: int) -> Self:
        """For nodes of this `cost` each, and so many `effects`."""
        most = max(CELL_BUDGET / cost, CELLS_PER_ENTRY * theta.shape[1], FEWEST_CELLS)
        cells = [torch.arange(len(theta), device=theta.device)]
        while 2 * len(cells) <= min(most, MOST_CELLS, len(theta)) and theta.shape[1]:
            cells = [half for cell in cells for half in _halves(theta, cell)]
        order = torch.empty_like(torch.cat(cells))
        for at, cell in enumerate(sorted(cells, key=len, reverse=True)):
            order[at :: len(cells)] = cell
        kept = max(MOST_EFFECT_NUMBERS // effects // FEWEST_KEPT, 1) * FEWEST_KEPT
        return cls(order, _matched(theta[order[: len(cells)]], theta), min(kept, len(theta)))

    def gather(self, at_node: Callable[[Tensor, Tensor, int], AtNode]) -> tuple[Sites, Sites]:
        """`at_node` is given a node, its members' places among the draws as they were, and how many of them are kept.

        Returns all the draws, in `order`, and their means.
        """
        draws: Sites = {}
        means: Sites = {}
        count = len(self.nodes)
        for at, node in enumerate(self.nodes):
            found = at_node(node, self.order[at::count], len(range(at, self.kept, count)))
            for name, values in (found.draws | found.effects).items():
                if name not in draws:
                    length = self.kept if name in found.effects else len(self.order)
                    draws[name] = values.new_empty(length, *values.shape[1:])
                draws[name][at::count] = values
            means = {name: means.get(name, 0) + mean[0] / count for name, mean in found.means.items()}
        return draws, means


def _halves(theta: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Each keeps the order of its draws, which is random."""
    own = theta[cell]
    ranked = cell[own[:, own.var(0).argmax()].argsort()]
    return ranked[: len(cell) // 2].sort().values, ranked[len(cell) // 2 :].sort().values


def _matched(nodes: Tensor, theta: Tensor) -> Tensor:
    """Moved as little as gives them the mean of `theta` and, if they are enough, its covariance."""
    centred, deviations = nodes - nodes.mean(0), theta - theta.mean(0)
    if len(nodes) > 2 * theta.shape[1]:
        factor = torch.linalg.qr(deviations, mode="r").R / len(theta) ** 0.5
        left, _, right = torch.linalg.svd(centred @ pseudo_inverse(factor), full_matrices=False)
        centred = len(nodes) ** 0.5 * left @ right @ factor
    return theta.mean(0) + centred
