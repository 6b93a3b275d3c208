"""One stage of the transport: the entries of b under one learned scale, or those under fixed priors.

The stage has coordinates c, and adds c · directions to the priors' centre. They are chosen so that at the guide's θ,
given the earlier stages and with the later ones integrated out, c has unit precision. That splits into three `Parts`,

    1 = data_shareᵢ + prior_shareᵢ + unscaled_shareᵢ:

what the rows say (through the later stages' priors), the stage's own prior, and the intercept's prior. The gradient of
the log density at the guide's mean splits likewise.

At another θ a row holds `information_ratio` times as much, and each stage's prior is its `width` times as wide. The
first two parts are then multiplied by

    informationᵢ = 1 / (blur₀ᵢ / information_ratio + Σₖ blurₖᵢ · widthₖ²),      k over the later stages
    tightness    = width ^ (2 · stretch − 2),                                    which is mostly 1 / width²

and one Newton step from the guide's mean gives c's Normal approximation:

    precisionᵢ = informationᵢ · data_shareᵢ + tightness · prior_shareᵢ + unscaled_shareᵢ
    gradientᵢ  = informationᵢ · (data_gradientᵢ + given · responseᵢ) + tightness · prior_gradientᵢ + unscaled_gradientᵢ
    cᵢ         = (meanᵢ + gradientᵢ / precisionᵢ + noiseᵢ / √precisionᵢ) · width ^ stretch

`given` is the change in θ and the earlier stages' c. Where the prior dominates, c ∝ width: the non-centred form. Where
the rows do, c is free of it: the centred form (Papaspiliopoulos, Roberts and Sköld 2007). The log Jacobian is

    −½ Σᵢ log precisionᵢ + stretch · the size of c · log width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Parts(NamedTuple):
    """A vector over c, by where it comes from."""

    data: Tensor
    prior: Tensor
    unscaled: Tensor


@dataclass(frozen=True)
class Stage:
    scale: str | None  # the site of its learned scale
    directions: Tensor  # (c, b)
    mean: Tensor  # (c)
    shares: Parts
    gradients: Parts
    response: Tensor  # (given, c)
    blur: Tensor  # (1 + later stages, c): see `information_at`
    # Where the rows fix only the direction of b, as with separable classes, all of c grows with the scale.
    # It is multiplied by width ** stretch, and the prior accounts for the rest of the width.
    stretch: float = 0.0

    @property
    def size(self) -> int:
        return len(self.mean)

    def information_at(self, information_ratio: Tensor, later_widths: Sequence[Tensor | None]) -> Tensor:
        """The rows' information about c, relative to that at the guide's θ.

        The rows see c through their own noise and through the later stages, which are integrated out. Those
        variances add, in the proportions `blur`.
        """
        if not later_widths:
            return information_ratio
        variance = self.blur[0] / information_ratio
        for blur, width in zip(self.blur[1:], later_widths, strict=True):
            variance = variance + blur if width is None else variance.addcmul(blur, width.square())
        return variance.reciprocal()

    def add_to(
        self, b: Tensor, noise: Tensor, given: Tensor, information_ratio: Tensor, widths: Sequence[Tensor | None]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new b, c, and the log Jacobian. `widths` are this stage's and the later ones', or None where fixed."""
        width, *later_widths = widths
        information = self.information_at(information_ratio, later_widths)
        tightness = None if width is None else width ** (2 * self.stretch - 2)

        precision = _rescaled(self.shares, information, tightness)
        data_gradient = torch.addmm(self.gradients.data, given, self.response)
        gradient = _rescaled(self.gradients._replace(data=data_gradient), information, tightness)
        c = self.mean.addcdiv(gradient, precision).addcmul(noise, precision.rsqrt())
        log_jacobian = precision.log().sum(-1) / -2
        if width is not None and self.stretch:
            c = c * width**self.stretch
            log_jacobian = log_jacobian + self.stretch * len(self.mean) * width.log()[:, 0]
        return torch.addmm(b, c, self.directions), c, log_jacobian


def _rescaled(parts: Parts, information: Tensor, tightness: Tensor | None) -> Tensor:
    others = parts.unscaled + parts.prior if tightness is None else parts.unscaled.addcmul(tightness, parts.prior)
    return others.addcmul(information, parts.data)
