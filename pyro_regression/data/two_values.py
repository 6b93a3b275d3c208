"""Find the columns that hold exactly two values, mostly without a pass over the rows.

Let d be a column less its shift, which is one of its values. It has two values if every d that is not zero is the same
*step*. That step is then Σ d² / Σ d, which the moments give.
"""

import torch
from torch import Tensor

from pyro_regression.data.source import Source
from pyro_regression.data.sparse import SparseRows

ROUNDING = 1e-10


def steps_in(X: Tensor, shift: Tensor) -> Tensor:
    """Per column: its step, or zero if it is constant, or NaN if it has more values."""
    return _steps(_power_sums(X, shift))


def all_steps(rows: Source, shift: Tensor, first_steps: Tensor, by_moments: Tensor) -> Tensor:
    """Per column: its step or else zero, given the steps in the first rows and each Σ d² / Σ d.

    That ratio confirms the first rows' step, or a step of 1 in a column that they left constant. Only the other
    columns that may have two values need a pass.
    """
    expected = first_steps.where(first_steps != 0, by_moments.sign())
    is_confirmed = (by_moments - expected).abs() < ROUNDING * expected.abs()
    is_open = ~is_confirmed & ~first_steps.isnan() & ~by_moments.isnan()  # a constant column's ratio is 0 / 0
    if not is_open.any():
        return expected.where(is_confirmed, 0)
    sums = shift.new_zeros(3, len(shift))
    with rows.summing(sums):
        for block in rows.blocks(shift.device, sparse=True):
            sums += _power_sums(block.X, shift)
    return _steps(sums).nan_to_num(0)


def _power_sums(X: Tensor | SparseRows, shift: Tensor) -> Tensor:
    """Per column: the number of d that are not zero, Σ d and Σ d²."""
    if isinstance(X, SparseRows):
        return X.shifted(shift.cpu().numpy()).power_sums().to(shift.device)
    departures = X - shift
    return torch.stack([departures.sign().abs_().sum(0), departures.sum(0), departures.square_().sum(0)])


def _steps(power_sums: Tensor) -> Tensor:
    """By the Cauchy–Schwarz inequality, (Σ d)² = count · Σ d² only if the d that are not zero are all the same."""
    count, first, second = power_sums
    return torch.where(first.square() >= (1 - ROUNDING) * count * second, first / count.clamp(min=1), torch.nan)
