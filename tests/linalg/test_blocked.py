"""The blocked elimination equals dense algebra, for any arrangement of factors."""

import numpy as np
import pytest
import torch

from pyro_regression.data import indexed
from pyro_regression.data.indexed import Indexed, IndexedDesign
from pyro_regression.linalg import blocked, patterns

ROWS = 90
FINE = torch.arange(ROWS) % 18
CODES = {"fine": FINE, "parent": FINE // 3, "root": FINE // 9, "other": torch.arange(ROWS) % 5}


@pytest.fixture(params=["full", "sparse"])
def pattern(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(indexed, "SMALL_COST", 0)
        monkeypatch.setattr(patterns, "PAIR_COST", 0.01)
        monkeypatch.setattr(blocked, "MANY_COLUMNS", 1)
    return request.param


@pytest.mark.parametrize(
    "widths",
    [{"fine": 1}, {"fine": 3}, {"root": 2, "fine": 1, "parent": 2}, {"other": 2, "fine": 2}, dict.fromkeys(CODES, 1)],
    ids=str,
)
@pytest.mark.parametrize("predictors", [1, 3])
def test_elimination_and_its_gradient(widths, predictors, pattern, rng):
    def normal(*shape):
        return torch.tensor(rng.standard_normal(shape))

    factors = [
        Indexed(k, CODES[k], int(CODES[k].max()) + 1, normal(n, ROWS), False, normal(predictors) ** int(predictors > 1))
        for k, n in widths.items()
    ]
    design, y = IndexedDesign.of(factors, normal(2, predictors, ROWS)), normal(predictors, ROWS)
    assert [each.name for each in design.factors] == [name for name in CODES if name in widths]
    assert len(design.structure.crossed) == ("other" in widths)
    is_sparse = isinstance(design.structure.pattern, patterns.SparsePattern)
    assert is_sparse == (pattern == "sparse" and "other" in widths)

    leaf = normal(predictors, predictors + 1, ROWS).requires_grad_()
    weights = torch.einsum("kai,lai->kli", leaf, leaf)
    weighted_y = torch.einsum("kli,li->ki", weights, y)
    roots = [normal(2, len(each.columns), 4) for each in design.factors]
    precisions = [root @ root.mT for root in roots]
    factor = design.gram(weights, weighted_y, (y * weighted_y).sum()).eliminate(precisions)

    dummies = [
        (torch.eye(each.levels)[each.codes].T * column)[:, None] * each.loading[:, None]
        for each in design.factors
        for column in each.columns
    ]
    Z, size = torch.vstack([*dummies, design.dense, y[None]]), design.structure.size
    for at in range(2):
        blocks = [
            torch.kron(own[at], torch.eye(each.levels)) for own, each in zip(precisions, design.factors, strict=True)
        ]
        A = torch.einsum("aki,kli,bli->ab", Z, weights, Z) + torch.block_diag(*blocks, torch.zeros(3, 3))
        solved = torch.linalg.solve(A[:size, :size], A[:size, size:])
        remainder, log_det = A[size:, size:] - A[size:, :size] @ solved, A[:size, :size].logdet() / 2
        torch.testing.assert_close(factor.remainder[at], remainder)
        torch.testing.assert_close(factor.log_det()[at], log_det)
        ours, theirs = factor.log_det()[at] + factor.remainder[at].square().sum(), log_det + remainder.square().sum()
        torch.testing.assert_close(*(torch.autograd.grad(x, leaf, retain_graph=True) for x in (ours, theirs)))

    given = normal(1, 3)
    last = design.gram(weights, weighted_y, 0.0).eliminate([each[1:] for each in precisions])
    noise = torch.vstack([torch.zeros(size), torch.eye(size)]).double()
    draws = torch.cat([each.flatten(1) for each in last.solve(noise, given.expand(size + 1, -1))], dim=1).detach()
    np.testing.assert_allclose(draws[0], -(solved @ given[0]).detach(), atol=1e-10)
    np.testing.assert_allclose(
        (draws[1:] - draws[0]).T @ (draws[1:] - draws[0]), A[:size, :size].inverse().detach(), atol=1e-10
    )
