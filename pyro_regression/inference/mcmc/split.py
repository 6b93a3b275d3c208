"""On tall data, the guide may fail for the sake of a few rows, such as those of a rare level.

The posterior leaves every other row's linear predictor so narrow that its log likelihood is quadratic there. So

    log p(b, θ) ≈ log prior + Σ over the wide rows + a quadratic for all the others,

and the chains visit only the wide rows. The quadratic is the expansion that the guide's last step took of all the rows,
less that of the wide ones. What it leaves out is measured as the guide's own error is.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Rows
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.taylor import Taylor
from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.check import ACCEPTABLE, error_of_stand_in
from pyro_regression.randomness import randn

FEWEST_ROWS = 2000  # below which a pass costs little more than torch's calls
WIDE = 0.15  # an sd of a linear predictor, in widths of its density's features. It costs a level's sd half a percent
LARGEST_SHARE = 1 / 3  # of the rows, that may be wide
DRAWS = 24  # that measure each row's sd, and then the error
NEGLIGIBLE = ACCEPTABLE / 3


class Split(NamedTuple):
    wide: LogJoint
    others: Taylor


def split_rows(found: Optimum, generator: torch.Generator) -> Split | None:
    """None, if that would save little or would not be accurate."""
    log_joint = found.log_joint
    loc, factor, _ = found.last.estimate
    rows = log_joint.rows
    if not isinstance(rows, Rows) or log_joint.row_count < max(FEWEST_ROWS, 2 * log_joint.size) or factor is None:
        return None
    wide = _wide_rows(log_joint, rows, loc + factor.times(randn(DRAWS, len(loc), generator=generator)))
    if len(wide) > LARGEST_SHARE * len(rows):
        return None

    part = LogJoint.of(log_joint.model, rows.take(wide), log_joint.moments)
    part = replace(part, prior=log_joint.prior).with_accuracy(log_joint.likelihood.accuracy)
    whole = found.last.expansion
    own, _ = part.expand(loc, factor)
    others = Taylor(loc, whole.gradient - own.gradient, whole.hessian.dense() - own.hessian.dense())

    def left_out(b: Tensor, theta: Tensor, noise: Tensor) -> Tensor:
        return log_joint.log_prob(b, theta) - part.log_prob(b, theta) - others.log_prob(b, theta)

    error = error_of_stand_in(log_joint, left_out, loc, factor, DRAWS, generator)
    return Split(part, others) if error < NEGLIGIBLE else None


def _wide_rows(log_joint: LogJoint, rows: Rows, points: Tensor) -> np.ndarray:
    """Their positions, given draws of (b, θ). The widest row is always among them."""
    model = log_joint.model
    sites = {name: x[:, None] if x.ndim == 1 else x for name, x in model.layout.sites(points).items()}
    widths = model.feature_widths(model.layout.sites(points.mean(0)))
    sds = []
    for block in rows.blocks(points.device, DRAWS * len(widths), sparse=True):
        etas = model.linear_predictors(sites, block.X)
        sds.append(torch.stack([eta.std(0) / width for eta, width in zip(etas, widths, strict=True)]).amax(0))
    every = torch.cat(sds).cpu().numpy()
    return np.flatnonzero(every >= min(WIDE, every.max()))
