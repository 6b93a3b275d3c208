"""Expectation propagation for a prior on b that is not Normal, as `tilts` has it for the rows.

Its values are tilted one by one, and matched by their moments, since a Laplace prior's score has a step.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.tilts import NARROWEST, Tilt
from pyro_regression.inference.collapsed.working import Conditional, Quadratics, WorkingModel
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_quadrature
from pyro_regression.model import Sites


class PriorNodes(NamedTuple):
    """The working model's Normal for the values t of one of the problem's `standard_priors`."""

    at: int
    mean: Tensor  # (1, value)
    sd: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, at: int, working: WorkingModel, conditional: Conditional) -> Self:
        prior, b = working.problem.standard_priors[at], conditional.mean_b()
        (mean,) = prior.values(conditional.given_vector(b), conditional.sites)
        one_sd_out = prior.values(conditional.given_vector(conditional.b(eye(b.shape[1], b))), conditional.sites)
        return cls(at, mean, (one_sd_out - mean).norm(dim=0))

    def log_mass(self, working: WorkingModel, sites: Sites) -> Tensor:
        """For a batch of θ."""
        return self._log_weights(working, sites).logsumexp(0).sum(1)

    @torch.no_grad()
    def tilt(self, working: WorkingModel, sites: Sites) -> Tilt:
        old, log_weights = working.priors[self.at], self._log_weights(working, sites)[:, 0]
        noise, _ = normal_quadrature(HIGHEST_ORDER, self.mean.device)
        shift, square = torch.stack([noise, noise.square()]) @ log_weights.softmax(0)
        narrowing = (square - shift.square()).clamp(min=NARROWEST).reciprocal()

        slope = old.slope(self.mean) + shift * narrowing / self.sd
        new = Quadratics.with_slope(self.mean, slope, old.precision + (narrowing - 1) / self.sd.square())
        mismatch = shift.square().sum() / 2 + ((new.precision - old.precision) * self.sd.square()).square().sum() / 4
        return Tilt(log_weights.logsumexp(0).sum(), new, mismatch)

    def _log_weights(self, working: WorkingModel, sites: Sites) -> Tensor:
        """(node, batch, value)."""
        noise, weights = (x[:, None, None] for x in normal_quadrature(HIGHEST_ORDER, self.mean.device))
        return working.prior_errors(self.at, self.mean.addcmul(self.sd, noise[..., None]), sites) + weights.log()
