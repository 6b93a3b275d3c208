"""The transport's map from noise to θ. Its Jacobian is constant.

Without a learned scale it is the guide's own:  θ = mean + L · noise.  With one, two things change.

- A Normal guide is far too sure of a log scale. The marginal likelihood's Fisher information is a better start.
- The family's noise and the coefficients compete to explain y, so sigma and the scales lie on a bent ridge. One entry
  of the noise then moves them all together, the others set each scale's ratio to sigma, and a shear (`Ridge`)
  straightens what is left.

Both take θ to hold logarithms. Under a prior with two bounds it does not, which costs only speed.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.stage import Stage
from pyro_regression.inference.vi.start import LOG_SD_INFORMATION
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.linalg.dense import eye
from pyro_regression.tensors import total


@dataclass(frozen=True)
class Ridge:
    """A shear that holds y's mean log variance while the ratios of the scales to sigma change.

    At a fixed sigma, wider priors raise the log determinant of y's marginal covariance by

        Σᵢ log(1 − shareᵢ + shareᵢ · information · width²),      shareᵢ = 1 − prior_shareᵢ,

    and moving sigma and the scales together by t raises it by 2 · row_count · t. That move leaves the ratios alone
    (together · ratio = 0), so the shear's Jacobian is 1.
    """

    stages: list[Stage]
    ratios: list[Tensor | None]  # for each stage with a scale: what takes θ to the log of that scale over sigma
    together: Tensor  # the direction of θ in which sigma and the scales grow alike
    row_count: float

    def __call__(self, change: Tensor) -> Tensor:
        widths = [None if ratio is None else (change @ ratio).exp() for ratio in self.ratios]
        log_dets = []
        for at, (stage, width) in enumerate(zip(self.stages, widths, strict=True)):
            if width is not None:
                signal = width.square()
                if later := widths[at + 1 :]:
                    signal = signal * stage.information_at(change.new_ones(()), later)
                prior_share = stage.shares.prior
                log_dets.append(prior_share.addcmul(signal, (1 - prior_share).clamp(min=0)).log().sum(1))
        return change.addr(total(log_dets), self.together, alpha=-1 / (2 * self.row_count))


@dataclass(frozen=True)
class ThetaMap:
    loc: Tensor
    factor: Tensor
    ridge: Ridge | None = None

    @classmethod
    def of(cls, log_joint: LogJoint, guide: Estimate, stages: list[Stage], information_gradient: Tensor) -> Self:
        assert guide.factor is not None
        loc = guide.loc[log_joint.size :]
        if not log_joint.prior.learned_scales:
            return cls(loc, guide.factor.hyper)

        axes = dict(zip(log_joint.hyperparameters.names, eye(len(loc), loc), strict=True))
        has_sigma = bool(information_gradient.any())
        row_count = max(log_joint.moments.count, len(log_joint.hessian_basis))
        sds = guide.factor.hyper.norm(dim=1)
        for stage in stages:
            if stage.scale is not None:
                sds = sds.where(axes[stage.scale] == 0, _log_scale_sd(stage, row_count if has_sigma else torch.inf))
        if not has_sigma:
            return cls(loc, sds.diag())

        sigma_at = information_gradient.abs().argmax()  # the entry of θ that acts as sigma
        log_sigma = information_gradient / -2  # its log, as a linear function of θ
        scale_axes = [axes[stage.scale] for stage in stages if stage.scale is not None]
        together = total(scale_axes) + eye(len(loc), loc)[sigma_at] / log_sigma[sigma_at]
        factor = sds.diag()
        factor[:, sigma_at] = together * sds[sigma_at] * log_sigma[sigma_at]
        ratios = [None if stage.scale is None else (axes[stage.scale] - log_sigma)[:, None] for stage in stages]
        return cls(loc, factor, Ridge(stages, ratios, together, row_count))

    def __call__(self, noise: Tensor) -> Tensor:
        if self.ridge is None:
            return torch.addmm(self.loc, noise, self.factor.T)
        return self.loc + self.ridge(noise @ self.factor.T)


def _log_scale_sd(stage: Stage, row_count: float) -> Tensor:
    """[2 · (Σ s² − (Σ s)² / row_count + 1)] ^ −½ for the data's shares s: the marginal likelihood's information, less
    what sigma takes, and about one value's worth for the prior.
    """
    shares = stage.shares.data
    values = shares.square().sum() - shares.sum().square() / row_count
    return (LOG_SD_INFORMATION * (values.clamp(min=0) + 1)).rsqrt()
