"""The log density on the few directions that wide data see, at a cost that is free of the columns."""

import torch
from torch import Tensor

from pyro_regression.inference.target import Target
from pyro_regression.numerics import triangular_root
from pyro_regression.priors import Normal


class Subspace:
    """`Target.log_prob` up to a constant, at b = centre + shares · frame.

    The coefficients must have Normal priors about `centre`, whose scales are all learned or all fixed.
    Their density then depends on b only through a sum of squares, which a small triangle preserves.
    """

    def __init__(self, target: Target, centre: Tensor, frame: Tensor) -> None:
        self.target, likelihood = target, target.likelihood
        self.base = target.basis @ centre + torch.cat([likelihood.base, target.coordinates.level.expand(target.first)])
        self.basis = frame @ target.basis.T
        self.standardised = triangular_root((target.coordinates.coef(frame) / target.model.coef_prior.scale).T).T

    def log_prob(self, shares: Tensor, theta: Tensor) -> Tensor:
        target, sites = self.target, self.target.coordinates.hyperparameters(theta)
        u, intercept = torch.addmm(self.base, shares, self.basis).tensor_split([len(target.likelihood.base)], dim=1)
        total = target.likelihood.log_prob(u, theta) + target.prior.without_coef(intercept, sites)
        # Every coefficient at the root mean square has the same density as the real ones.
        count = len(target.model.features)
        typical = (shares @ self.standardised).norm(dim=1) / count**0.5
        prior = Normal.distribution(typical.new_zeros(()), sites.get("prior_scale", typical.new_ones(())))
        return total + count * prior.log_prob(typical) + target.coordinates.log_jacobian(theta, sites)
