"""On tall data, get close to the optimum without a full step, which costs rows × columns².

The mode of a sample of the rows gives a Hessian H̃. Then  m ← m + H̃⁻¹ g,  with the gradient g of all the rows, costs
only rows × columns, and contracts by about the sample's relative error (subsampled Newton; Byrd et al. 2011).
"""

from dataclasses import replace
from typing import NamedTuple

import torch

from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import NEAR_THE_MODE, Budget, Optimum, maximize
from pyro_regression.inference.vi.start import cold_start, smoothed, with_b_roughly_right
from pyro_regression.inference.vi.step import Estimate

# The sample's Hessian is then right to about a tenth in every direction.
FEWEST_ROWS, ROWS_PER_COLUMN = 30_000, 200
LARGEST_SHARE = 1 / 4  # of the rows: a larger sample would save nothing
STEPS_ON_SAMPLE = 50
SLOWEST_CONTRACTION = 0.5
FULL_STEP_GAIN = 4  # times faster that steps contract with the Hessian of all the rows than with that of a sample
ONE_STEP_AWAY = 0.05  # posterior sds, from where one full step is enough


class WarmStart(NamedTuple):
    estimate: Estimate
    mode: Optimum  # of the sample
    contraction: float  # that full steps may be expected to have


def sample_share(log_joint: LogJoint) -> float | None:
    """Of the rows, or None if they are too few to start from a sample."""
    share = max(FEWEST_ROWS, ROWS_PER_COLUMN * log_joint.size) / log_joint.row_count
    return share if share <= LARGEST_SHARE else None


def warm_start(log_joint: LogJoint, budget: Budget) -> WarmStart | None:
    """None, if the data are not tall or the sample has no mode."""
    if (share := sample_share(log_joint)) is None:
        return None
    rows = log_joint.rows.sample(share)
    sample = LogJoint.of(log_joint.model, rows, log_joint.moments, residual_floor=log_joint.prior.residual_floor)
    sample = replace(sample, likelihood=replace(sample.likelihood, weight=len(log_joint.rows) / len(rows)))
    start = with_b_roughly_right(sample, cold_start(sample), budget)
    found = maximize(sample, start, NEAR_THE_MODE, budget.of(STEPS_ON_SAMPLE))
    return _refined(log_joint, found) if found.converged else None


def _refined(log_joint: LogJoint, mode: Optimum) -> WarmStart:
    estimate = smoothed(log_joint, mode.estimate)
    factor = estimate.hessian.inverse
    loc, length, contraction = estimate.loc, torch.inf, 1.0
    while length * contraction > ONE_STEP_AWAY:
        point = loc[None].clone().requires_grad_()
        (gradient,) = torch.autograd.grad(log_joint.log_prob(*point.tensor_split([log_joint.size], dim=1)), point)
        whitened = factor.transpose_times(gradient[0])
        new_length = float(whitened.norm())
        if not new_length < SLOWEST_CONTRACTION * length:  # the sample misjudges a direction, such as a rare level's
            return WarmStart(estimate, mode, 1.0)
        estimate = estimate._replace(loc=loc)
        contraction = new_length / length if length < torch.inf else 1.0
        length = new_length
        loc = loc + factor.times(whitened)
    return WarmStart(estimate._replace(loc=loc), mode, contraction / FULL_STEP_GAIN if contraction < 1 else 1.0)
