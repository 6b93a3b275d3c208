"""A change of variables under which the posterior is close to a standard Normal."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference.ascent import Ledger, ascend
from pyro_regression.inference.derivatives import gradients
from pyro_regression.inference.log_prior import Sites
from pyro_regression.inference.step import Estimate
from pyro_regression.inference.subspace import Subspace
from pyro_regression.inference.target import Target
from pyro_regression.numerics import eye, psd_root
from pyro_regression.priors import Normal
from pyro_regression.randomness import randn


class Transport:
    """Maps x to (b, θ): θ as the guide has it, and b whitened by its Normal approximation *given that θ*.

    The guide's own whitening would leave a funnel, since b narrows as sigma shrinks. Along `directions`
    the curvatures of the likelihood and of the prior are both diagonal, so each can be rescaled with θ
    at no cost. For Gaussian rows and Normal priors, b given θ is then whitened exactly.

    x holds a coordinate per direction, then for wide data the part of b that no row sees, then θ's noise.
    """

    def __init__(self, target: Target, guide: Estimate) -> None:
        assert guide.spread is not None
        self.target, size = target, target.size
        self.b, self.theta, self.theta_root = guide.loc[:size], guide.loc[size:], guide.spread.tail[size:]
        rows, prior = target.expand_parts(guide.loc, replace(guide.spread, tail=0 * guide.spread.tail))
        self.scale, self.prior_diagonal = (rows + prior).curvature.scale, prior.curvature.diagonal

        directions = self.scale.times(self.scale.span().T)
        seen = psd_root(rows.curvature.core) @ (target.basis @ directions.T)
        shares, rotation = torch.linalg.eigh(seen.T @ seen)
        self.directions, self.data_share = rotation.T @ directions, shares.clamp(0, 1)
        self.prior_share = 1 - self.data_share
        self.data_pull, self.prior_pull = (self.directions @ part.gradient[:size] for part in (rows, prior))

        theta = self.theta.clone().requires_grad_()
        self.sites = target.coordinates.hyperparameters(self.theta)
        information = self._information(target.coordinates.hyperparameters(theta))
        self.information, (self.growth,) = information.detach(), gradients(information.log(), [theta])
        # What θ does to the rows' pull on b, beyond scaling it.
        self.drift = (-self.directions @ rows.curvature.cross - torch.outer(self.data_pull, self.growth)).T

        self.centre = target.prior.penalty(self.theta)[1]  # of the prior
        self.centre[: target.first] = 0
        self.frame = torch.cat([self.directions, (self.b - self.centre)[None]])
        self.unseen, coef = size - len(directions), target.model.coef_prior
        # Under one Normal prior, the unseen part is exactly Normal given θ. It is then drawn afterwards.
        exact = set(coef.kinds) == {Normal} and bool(coef.learned.all() or not coef.learned.any())
        self.subspace = Subspace(target, self.centre, self.frame) if self.unseen and exact else None
        self.sizes = [len(directions), size if self.unseen and not exact else 0, len(self.theta)]

    def log_prob(self, x: Tensor) -> Tensor:
        along, rest, noise = x.split(self.sizes, dim=1)
        theta, shares, width, log_jacobian = self._map(along, noise)
        if self.subspace is not None:
            return self.subspace.log_prob(shares, theta) + log_jacobian
        b = torch.addmm(self.centre, shares, self.frame)
        if self.unseen:
            # `rest` has an entry per coefficient. Its part within the rows' span is a spare standard Normal.
            unseen, spare = self._unseen(rest)
            b, log_jacobian = b + unseen * width, log_jacobian - spare.square().sum(1) / 2
        return self.target.log_prob(b, theta) + log_jacobian

    def points(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """(b, θ) for each row of `x`."""
        along, rest, noise = x.split(self.sizes, dim=1)
        theta, shares, width, _ = self._map(along, noise)
        b = torch.addmm(self.centre, shares, self.frame)
        if self.unseen:
            rest = rest if self.subspace is None else randn(len(x), len(self.b), generator=generator)
            b += self._unseen(rest)[0] * width
        return torch.cat([b, theta], dim=1)

    def _map(self, along: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor | float, Tensor]:
        """θ, the shares of `frame` in b, the unseen part's width, and the log Jacobian."""
        theta = torch.addmm(self.theta, noise, self.theta_root.T)
        sites = self.target.coordinates.hyperparameters(theta[:, None])
        shares, log_jacobian = self._given(theta, sites, along, self.prior_share, self.prior_pull)
        return theta, shares, 1.0, log_jacobian

    def _given(
        self, theta: Tensor, sites: Sites, along: Tensor, prior_share: Tensor, prior_pull: Tensor
    ) -> tuple[Tensor, Tensor]:
        data = self._information(sites) / self.information
        precision = prior_share.addcmul(data, self.data_share)
        pull = prior_pull.addcmul(data, torch.addmm(self.data_pull, self._move(theta, sites), self.drift))
        shares = (pull / precision).addcmul(along, precision.rsqrt())
        return torch.nn.functional.pad(shares, (0, 1), value=1), precision.log().sum(-1) / -2

    def _unseen(self, rest: Tensor) -> tuple[Tensor, Tensor]:
        span = self.scale.span()
        spare = rest @ span
        return torch.addmm(rest, spare, span.T, alpha=-1) * self.scale.outer, spare

    def _information(self, sites: Sites) -> Tensor:
        information = self.target.model.family.information(**self.target.model.parameters(sites))
        return torch.as_tensor(information, dtype=self.b.dtype, device=self.b.device)

    def _move(self, theta: Tensor, sites: Sites) -> Tensor:
        """θ less its mean. But b responds linearly to a bounded intercept itself, not to its transform."""
        move = theta - self.theta
        if "intercept" in sites:
            at, value = list(sites).index("intercept"), self.sites["intercept"]
            slope = self.target.coordinates.transforms["intercept"].log_abs_det_jacobian(self.theta[at], value).exp()
            move[:, at] = (sites["intercept"][:, 0] - value) / slope
        return move


class LearnedScaleTransport(Transport):
    """A learned scale rescales the prior's curvature, and brings two more shapes that this takes out.

    The family's noise and the coefficients compete to explain y, so their scales lie on a bent ridge.
    And where the rows fix only the direction of b, as with separable classes, all of b grows with the scale.
    """

    def __init__(self, target: Target, guide: Estimate) -> None:
        super().__init__(target, guide)
        # As the scale shrinks, b must go to the prior's centre, whatever the prior's shape.
        pull = self.directions @ (self.prior_diagonal * (self.centre - self.b))
        self.data_pull, self.prior_pull = self.data_pull + self.prior_pull - pull, pull

        at, axes = list(self.sites).index("prior_scale"), eye(len(self.theta), self.b)
        self.rows, self.has_noise = max(target.moments.count, len(self.data_share)), bool(self.growth.any())
        # The guide is far too sure of the scale. The marginal likelihood's Fisher information is a better start.
        fisher = 2 * (self.data_share.square().sum() - self.has_noise * self.data_share.sum() ** 2 / self.rows)
        sds = self.theta_root.norm(dim=1)
        sds[at] = (fisher + 2).rsqrt()
        self.theta_root = sds.diag()
        if self.has_noise:  # its entry of x then moves both scales together, and leaves their ratio
            noise = self.growth.abs().argmax()
            self.together = axes[at] - 2 * axes[noise] / self.growth[noise]
            self.theta_root[:, noise] = self.together * sds[noise] * self.growth[noise] / -2
            self.ratio_slope = self.growth + 2 * axes[at]
        self.outright = 0.0 if target.model.family.least_squares else self._outright(guide, target.size + at)

    def _outright(self, guide: Estimate, entry: int, step: float = 0.5) -> float:
        """The power of the scale that multiplies all of b, chosen so that the map widens as the guide does."""
        loc = guide.loc.clone()
        loc[entry] += step
        wider = ascend(self.target, MultivariateNormal, guide._replace(loc=loc), Ledger(20), 0.01, hold=True).estimate
        assert wider.spread is not None
        found = wider.spread.scale.log_det() - self.scale.log_det()
        expected = self.unseen * step - (self.data_share + self.prior_share * math.exp(-2 * step)).log().sum() / 2
        return float(((found - expected) / (len(self.b) * step - expected)).nan_to_num(0).clamp(0, 1))

    def _map(self, along: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor | float, Tensor]:
        move = noise @ self.theta_root.T
        if self.has_noise:  # a shear that holds y's mean log variance; it keeps the ratio, so its Jacobian is 1
            ratio = (move @ self.ratio_slope).exp()[:, None]
            level = self.prior_share.addcmul(ratio, self.data_share).log().sum(1) / (2 * self.rows)
            move = move - torch.outer(level, self.together)
        theta = self.theta + move
        sites = self.target.coordinates.hyperparameters(theta[:, None])
        width = sites["prior_scale"] / self.sites["prior_scale"]
        tightness = width ** (2 * self.outright - 2)
        shares, log_jacobian = self._given(
            theta, sites, along, tightness * self.prior_share, tightness * self.prior_pull
        )
        power = self.unseen + self.outright * len(self.directions)
        return theta, shares * width**self.outright, width, log_jacobian + power * width.log()[:, 0]
