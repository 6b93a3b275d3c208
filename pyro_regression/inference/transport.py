"""A change of variables under which the posterior is close to a standard Normal."""

from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.guides import Spread
from pyro_regression.inference.derivatives import gradients
from pyro_regression.inference.target import Target
from pyro_regression.numerics import psd_root, randn
from pyro_regression.priors import Normal


class Transport:
    """Maps x to (b, θ): θ as the guide has it, and b whitened by its Normal approximation *given that θ*.

    The guide's own whitening would leave funnels, since b narrows as sigma or a learned scale shrinks.
    Along `directions` the curvatures of the likelihood and of the prior are both diagonal, so each can be
    rescaled with θ at no cost. For Gaussian rows and Normal priors the result is exact.

    x holds a coordinate per direction, then for wide data the part of b that no row sees, then θ's noise.
    """

    def __init__(self, target: Target, loc: Tensor, spread: Spread) -> None:
        self.target, model, size = target, target.model, target.size
        self.b, self.theta, self.theta_root = loc[:size], loc[size:], spread.tail[size:]
        rows, prior = target.expand_parts(loc, replace(spread, tail=0 * spread.tail))
        self.scale = (rows + prior).curvature.scale

        directions = self.scale.times(self.scale.span().T)
        seen = psd_root(rows.curvature.core) @ (target.basis @ directions.T)
        shares, rotation = torch.linalg.eigh(seen.T @ seen)
        self.directions = rotation.T @ directions
        self.data_share = shares.clamp(0, 1)
        self.data_pull, self.prior_pull = (self.directions @ part.gradient[:size] for part in (rows, prior))

        theta = self.theta.clone().requires_grad_()
        information, tightness = self._strengths(theta[None])
        (growth,) = gradients(information.log().sum(), [theta])
        self.information, self.tightness = information.detach(), tightness.detach()
        # What θ does to the rows' pull on b, beyond scaling it.
        self.drift = -self.directions @ rows.curvature.cross - torch.outer(self.data_pull, growth)

        # Under one Normal prior, the unseen part is exactly Normal given θ. It is then drawn afterwards.
        learned = model.coef_prior.learned
        exact = set(model.coef_prior.kinds) == {Normal} and bool(learned.all() or not learned.any())
        self.unseen = size - len(directions)
        self.sizes = [len(directions), size if self.unseen and not exact else 0, len(self.theta)]

    def log_prob(self, x: Tensor) -> Tensor:
        b, theta, log_jacobian = self._map(*x.split(self.sizes, dim=1))
        return self.target.log_prob(b, theta) + log_jacobian

    def points(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """(b, θ) for each row of `x`."""
        along, rest, noise = x.split(self.sizes, dim=1)
        if self.unseen and not self.sizes[1]:
            rest = randn(len(x), len(self.b), generator=generator)
        return torch.cat(self._map(along, rest, noise)[:2], dim=1)

    def _strengths(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Columns that are proportional to the curvature of the likelihood and of the prior."""
        model, one = self.target.model, theta.new_ones(1, 1)
        sites = model.coordinates.hyperparameters(theta[:, None])
        return model.family.information(**model.parameters(sites)) * one, sites.get("prior_scale", one) ** -2

    def _map(self, along: Tensor, rest: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        move = noise @ self.theta_root.T
        theta = self.theta + move
        information, tightness = self._strengths(theta)
        data, prior = information / self.information, tightness / self.tightness
        precision = data * self.data_share + prior * (1 - self.data_share)
        pull = data * torch.addmm(self.data_pull, move, self.drift.T) + prior * self.prior_pull
        b = torch.addmm(self.b, pull / precision + along * precision.rsqrt(), self.directions)
        log_jacobian = -precision.log().sum(1) / 2
        if self.unseen:
            log_jacobian = log_jacobian - self.unseen * prior.log()[:, 0] / 2
        if rest.shape[1]:
            # `rest` has an entry per coefficient. Its part within the rows' span is a spare standard Normal.
            spare = rest @ self.scale.span()
            b = b + torch.addmm(rest, spare, self.scale.span().T, alpha=-1) * self.scale.outer * prior.rsqrt()
            log_jacobian = log_jacobian - spare.square().sum(1) / 2
        return b, theta, log_jacobian
