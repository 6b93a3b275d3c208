"""The Pyro distributions that our priors need, and Pyro lacks."""

import math
from functools import cached_property
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.utils import broadcast_all

# The horseshoe's integral over log λ. It runs from a little below log |x / scale| to far above both that and zero.
NODES, BELOW, ABOVE = 64, 2.5, 12.0
NEAREST_TO_THE_POLE = 1e-8  # in scales
NEWTON_STEPS = 8


class PartialCorrelation(dist.TorchDistribution):
    """2 · Beta(concentration, concentration) − 1."""

    arg_constraints: ClassVar[dict[str, Any]] = {"concentration": constraints.positive}
    support = constraints.interval(-1.0, 1.0)
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = concentration
        super().__init__(concentration.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "PartialCorrelation":
        return PartialCorrelation(self.concentration.expand(batch_shape))

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return 2 * dist.Beta(self.concentration, self.concentration).rsample(torch.Size(sample_shape)) - 1

    def log_prob(self, value: Tensor) -> Tensor:
        at_zero = (self.concentration + 0.5).lgamma() - self.concentration.lgamma() - math.log(math.pi) / 2
        return at_zero + (self.concentration - 1) * (-value.square()).log1p()

    @property
    def mean(self) -> Tensor:
        return torch.zeros_like(self.concentration)


class LeanStudentT(dist.StudentT):
    """torch's makes a tensor from a number whenever it is built, which a GPU must wait for. And it would take the
    log-gamma function of `df` again for every row and every node.
    """

    def __init__(self, df: Tensor, loc: Tensor, scale: Tensor, validate_args: bool | None = None) -> None:
        self.own_df, self.own_scale = df, scale
        self.df, self.loc, self.scale = torch.broadcast_tensors(df, loc, scale)
        Distribution.__init__(self, self.df.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "LeanStudentT":
        return LeanStudentT(self.own_df, self.loc.expand(batch_shape), self.own_scale)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        df, power = self.own_df, (self.own_df + 1) / 2
        width = self.own_scale * df.sqrt()
        at_centre = power.lgamma() - (df / 2).lgamma() - width.log() - math.log(math.pi) / 2
        return at_centre - power * ((value - self.loc) / width).square().log1p()

    @cached_property
    def _chi2(self) -> dist.Chi2:
        """Which only sampling needs."""
        return dist.Chi2(self.df)


class HalfStudentT(dist.FoldedDistribution):
    """Folds a Student-t about zero. The same density as Pyro's, in a tenth of the operations."""

    def log_prob(self, value: Tensor) -> Tensor:
        at_zero, power, width = self._constants
        return at_zero.addcmul(power, (value / width).square().log1p())

    @cached_property
    def _constants(self) -> tuple[Tensor, Tensor, Tensor]:
        student = self.base_dist
        at_zero = student.log_prob(torch.zeros_like(student.loc)) + math.log(2)
        return at_zero, (student.df + 1) / -2, student.scale * student.df.sqrt()


class RegularisedHorseshoe(dist.TorchDistribution):
    """x = loc + z · t · slab / √(slab² + t²),  with t = scale · λ, z standard Normal and λ standard half-Cauchy.

    This is the prior of Piironen and Vehtari (2017). λ is integrated out, by the trapezoid rule in its logarithm.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "slab": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, slab: Tensor, validate_args: bool | None = None) -> None:
        self.loc, self.scale, self.slab = broadcast_all(loc, scale, slab)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "RegularisedHorseshoe":
        return RegularisedHorseshoe(self.loc.expand(batch_shape), self.scale, self.slab)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        local = self.loc.new_empty(*sample_shape, *self.batch_shape).cauchy_()
        return self._given(local).rsample()

    def log_prob(self, value: Tensor) -> Tensor:
        size = ((value - self.loc) / self.scale).detach().abs().clamp(min=NEAREST_TO_THE_POLE).log()
        step = (size.clamp(min=0) + ABOVE - (size - BELOW)) / NODES
        nodes = torch.arange(NODES, dtype=size.dtype, device=size.device).reshape(-1, *[1] * size.ndim)
        log_local = size - BELOW + nodes * step
        log_weights = (step / (math.pi * log_local.cosh())).log()
        return (self._given(log_local.exp()).log_prob(value) + log_weights).logsumexp(0)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def _given(self, local: Tensor) -> dist.Normal:
        return dist.Normal(self.loc, ((self.scale * local) ** -2 + self.slab**-2).rsqrt(), validate_args=False)


class LaplaceTimesNormal(dist.TorchDistribution):
    """The elastic net's prior: log p(x) = −r − ridge · r² / 2 + constant,  for r = |x − loc| / scale."""

    arg_constraints: ClassVar[dict[str, Any]] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Tensor, scale: Tensor, ridge: float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        self.ridge = ridge
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "LaplaceTimesNormal":
        return LaplaceTimesNormal(self.loc.expand(batch_shape), self.scale, self.ridge)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """By inverting r's cumulative hazard with Newton's method, which keeps its digits for any `ridge`."""
        uniform = torch.rand((*sample_shape, *self.batch_shape), dtype=self.loc.dtype, device=self.loc.device)
        signed = 2 * uniform - 1
        r = torch.zeros_like(signed)
        goal = -(-signed.abs()).log1p() - self._mills_ratio(r).log()
        for _ in range(NEWTON_STEPS):
            ratio = self._mills_ratio(r)
            r = r - (self._penalty(r) - ratio.log() - goal) * ratio
        return self.loc + self.scale * r * signed.sign()

    def log_prob(self, value: Tensor) -> Tensor:
        total = 2 * self.scale * self._mills_ratio(self.scale.new_zeros(()))
        return -self._penalty((value - self.loc).abs() / self.scale) - total.log()

    @property
    def mean(self) -> Tensor:
        return self.loc

    def _penalty(self, r: Tensor) -> Tensor:
        return r + self.ridge / 2 * r.square()

    def _mills_ratio(self, r: Tensor) -> Tensor:
        """The mass beyond r, over the density at r."""
        width = math.sqrt(2 * self.ridge)
        return math.sqrt(math.pi) / width * torch.special.erfcx((1 + self.ridge * r) / width)
