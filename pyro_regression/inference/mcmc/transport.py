"""A change of variables x ↦ (b, θ) under which the posterior is close to a standard Normal.

HMC then runs on the density of x, which is exact however rough the map is (Parno and Marzouk 2018):

    log p(x) = log joint(b(x), θ(x)) + log |det ∂(b, θ) / ∂x|

The guide's own factor would be such a map, but it would leave a funnel: b narrows as sigma or a prior's scale shrinks.
So this one is triangular. First θ comes from its own noise (`ThetaMap`). Then b comes from a Normal approximation of
its posterior *given that θ*, in stages: the entries under each learned scale, and last those under fixed priors
(`Stage`). For Gaussian rows whose coefficients share one Normal prior, that approximation is exact, except for
the intercept's prior where that prior's scale is learned.

x holds each stage's noise in turn, and then θ's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.density.expectation import gradients
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.stage import Stage
from pyro_regression.inference.mcmc.staging import stages_at
from pyro_regression.inference.mcmc.theta_map import ThetaMap
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.model import Sites
from pyro_regression.tensors import total


@dataclass(frozen=True)
class Transport:
    log_joint: LogJoint
    theta_map: ThetaMap
    stages: list[Stage]
    centre: Tensor  # of the priors, which the stages add to
    reference: Sites  # the hyperparameters at the guide's mean
    reference_information: Tensor  # the family's, there
    # Of (b, θ), and added to the log joint: one mode's share of the posterior, or the rows that it leaves out.
    log_factor: Callable[[Tensor, Tensor], Tensor] | None = None

    @classmethod
    def of(cls, log_joint: LogJoint, guide: Estimate) -> Self:
        theta = guide.loc[log_joint.size :]
        leaf = theta.clone().requires_grad_()
        information = log_joint.model.information(log_joint.hyperparameters.constrain(leaf))
        information = torch.as_tensor(information, dtype=theta.dtype, device=theta.device)
        (information_gradient,) = gradients(information.log(), [leaf])

        stages = stages_at(log_joint, guide, information_gradient)
        theta_map = ThetaMap.of(log_joint, guide, stages, information_gradient)
        reference = log_joint.hyperparameters.constrain(theta)
        return cls(log_joint, theta_map, stages, log_joint.prior.centres(), reference, information.detach())

    @property
    def size(self) -> int:
        """Of x."""
        return sum(stage.size for stage in self.stages) + len(self.reference)

    def log_prob(self, x: Tensor) -> Tensor:
        """For x (chain, coordinate), up to a constant."""
        b, theta, log_jacobian = self.forward(x)
        log_prob = self.log_joint.log_prob(b, theta) + log_jacobian
        return log_prob if self.log_factor is None else log_prob + self.log_factor(b, theta)

    def log_jacobian_constant(self) -> Tensor:
        """What `forward` leaves out."""
        directions = torch.cat([stage.directions for stage in self.stages])
        return torch.linalg.slogdet(directions).logabsdet + torch.linalg.slogdet(self.theta_map.factor).logabsdet

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """b, θ and the log Jacobian, up to a constant."""
        *noises, theta_noise = x.split([*(stage.size for stage in self.stages), len(self.reference)], dim=1)
        theta = self.theta_map(theta_noise)
        sites = self.log_joint.hyperparameters.constrain(theta[:, None])

        # How θ differs from the guide's mean: in the information of a row, and in the width of each stage's prior.
        information_ratio = self.log_joint.model.information(sites) / self.reference_information
        widths = [self._width(stage, sites) for stage in self.stages]

        b, given, log_jacobians = self.centre, self._theta_change(theta, sites), []
        for at, (stage, noise) in enumerate(zip(self.stages, noises, strict=True)):
            b, coordinates, log_jacobian = stage.add_to(b, noise, given, information_ratio, widths[at:])
            log_jacobians.append(log_jacobian)
            if stage is not self.stages[-1]:
                given = torch.cat([given, coordinates], dim=1)
        return b, theta, total(log_jacobians)

    def _width(self, stage: Stage, sites: Sites) -> Tensor | None:
        return None if stage.scale is None else sites[stage.scale] / self.reference[stage.scale]

    def _theta_change(self, theta: Tensor, sites: Sites) -> Tensor:
        """θ less the guide's mean. But b responds linearly to a bounded intercept itself, not to its transform."""
        change = theta - self.theta_map.loc
        for name in (term.site for term in self.log_joint.model.layout.shifts):
            at = self.log_joint.hyperparameters.names.index(name)
            transform = self.log_joint.hyperparameters.members[at].transform
            derivative = transform.log_abs_det_jacobian(self.theta_map.loc[at], self.reference[name]).exp()
            change[:, at] = (sites[name][:, 0] - self.reference[name]) / derivative
        return change
