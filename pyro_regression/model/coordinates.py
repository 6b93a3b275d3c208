"""The centred, scaled and unconstrained space in which guides live."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform, biject_to


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Maps a vector (b, θ) to the model's sites in the user's units.

    b is the linear part: the intercept of the centred design, if any, and then the coefficients, each
    in a unit that gives it an effect of about one sd(y). θ holds the remaining sites, the
    hyperparameters, through `transforms`. An intercept with a bounded prior is one of those.
    """

    has_intercept: bool  # whether b starts with one
    level: Tensor  # the linear predictor at b = 0
    centre: Tensor  # per column: the value that it is centred at
    unit: Tensor  # per entry of b
    transforms: dict[str, Transform]
    start: Tensor  # a rough guess of θ

    @property
    def linear_size(self) -> int:
        return len(self.unit)

    @property
    def origin(self) -> Tensor:
        """Where training starts: no effects, and the guess of θ."""
        return torch.cat([torch.zeros_like(self.unit), self.start])

    def coef(self, b: Tensor) -> Tensor:
        return (b * self.unit)[..., self.has_intercept :]

    def hyperparameters(self, theta: Tensor) -> dict[str, Tensor]:
        return {name: self.transforms[name](x) for name, x in zip(self.transforms, theta.unbind(-1), strict=True)}

    def sites(self, z: Tensor) -> dict[str, Tensor]:
        b, theta = z[..., : self.linear_size], z[..., self.linear_size :]
        sites = {"coef": self.coef(b)}
        if self.has_intercept:
            sites["intercept"] = self.level + b[..., 0] * self.unit[0] - sites["coef"] @ self.centre
        return sites | self.hyperparameters(theta)

    def point(self, sites: dict[str, Tensor]) -> Tensor:
        """The inverse of `sites`."""
        coef = sites["coef"]
        intercept = [(sites["intercept"] + coef @ self.centre - self.level)[..., None]] if self.has_intercept else []
        theta = [transform.inv(sites[name])[..., None] for name, transform in self.transforms.items()]
        return torch.cat([torch.cat([*intercept, coef], dim=-1) / self.unit, *theta], dim=-1)

    def log_jacobian(self, theta: Tensor, values: dict[str, Tensor]) -> Tensor:
        """log |d sites / d (b, θ)|, where `values` are the hyperparameters at `theta`."""
        total = self.unit.log().sum()
        for name, x in zip(self.transforms, theta.unbind(-1), strict=True):
            total = total + self.transforms[name].log_abs_det_jacobian(x, values[name])
        return total

    def design(self, matrix: Tensor, centre: Tensor) -> Tensor:
        """Rewrite rows of [1, X − centre] so that they multiply b."""
        ones = matrix[:, :1]
        columns = matrix[:, 1:] + ones * (centre - self.centre)
        return (torch.column_stack([ones, columns]) if self.has_intercept else columns) * self.unit

    def intercept_row(self, at: Tensor) -> Tensor:
        """The row that takes b to the linear predictor where X = `at`, less `level`."""
        return self.design(torch.eye(1, len(at) + 1, dtype=at.dtype, device=at.device), at)


def unconstraining(prior: Distribution) -> Transform:
    """From the real line onto the prior's support."""
    positive = getattr(prior.support, "lower_bound", None) == 0 and not hasattr(prior.support, "upper_bound")
    return ExpTransform() if positive else biject_to(prior.support)
