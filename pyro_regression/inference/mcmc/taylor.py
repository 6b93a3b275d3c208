"""A second-order expansion that stands in for the log likelihood of many rows:

gradient · Δ − ½ Δᵀ · hessian · Δ,      Δ = (b, θ) − centre.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Taylor(NamedTuple):
    centre: Tensor
    gradient: Tensor
    hessian: Tensor

    def log_prob(self, b: Tensor, theta: Tensor) -> Tensor:
        """At a batch of points, less its value at the centre."""
        change = torch.cat([b, theta], dim=1) - self.centre
        return torch.linalg.vecdot(change, torch.addmm(self.gradient, change, self.hessian, alpha=-0.5))
