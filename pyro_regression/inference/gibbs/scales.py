"""The priors on the entries of b, as Normals given their scales:

    bⱼ − centreⱼ ~ Normal(0, 1 / √dⱼ),      dⱼ = 1 / (scaleⱼ(θ) · λⱼ)² + 1 / slabⱼ(θ)².

The local scale λⱼ has its kind's mixing density, and is 1 under a Normal prior. Only a horseshoe has a slab.

The chains hold b less its centres, as (chain, entry). An entry without a prior of its own, as an intercept or under a
flat prior, is given a Normal far wider than any effect. So that this binds in no direction, however collinear their
columns are, the chains hold those entries in an orthogonal basis, which a flat prior is indifferent to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.linalg.dense import invert_upper, triangular_root
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.terms import Regularised
from pyro_regression.priors.kinds import ScaleMixture
from pyro_regression.randomness import uniform
from pyro_regression.tensors import total

FLAT_SD = 1e4  # in effects as large as the response's sd


class Widths(NamedTuple):
    """At some θ."""

    scales: Tensor
    slab_precisions: Tensor

    def precisions(self, local: Tensor) -> Tensor:
        """d."""
        return (self.scales * local).pow_(-2).add_(self.slab_precisions)


class Mixture(NamedTuple):
    kind: ScaleMixture
    entries: Tensor | slice


@dataclass(frozen=True, eq=False)
class GivenScales:
    centres: Tensor
    learned: dict[int, Hyperparameter]  # the scales and slabs, by their place in θ
    scales: Tensor  # (1 + learned, entry): each entry's, in the row of what multiplies it. The first is for none
    slab_precisions: Tensor  # likewise
    mixtures: tuple[Mixture, ...]
    is_free: Tensor  # whether an entry has no prior of its own
    rotation: Tensor | None = None  # b[is_free] = rotation · the chains' entries there

    @classmethod
    def of(cls, prior: LogPrior) -> Self:
        names = {name for each in prior.on_entries for name in each.density.hyperparameters}
        learned = {at: each for at, each in enumerate(prior.model.layout.hyperparameters) if each.name in names}
        rows = [None, *(each.name for each in learned.values())]
        centres = prior.centres()
        scales, slab_precisions = centres.new_zeros(2, 1 + len(learned), prior.size)
        mixtures = []
        for each in prior.on_entries:
            density = each.density
            if not density.is_flat:
                scales[rows.index(density.learned), each.entries] = density.scale / each.unit
            if isinstance(density, Regularised):
                slab_precisions[rows.index(density.learned_slab), each.entries] = (each.unit / density.slab).square()
            if isinstance(density.kind, ScaleMixture):
                mixtures.append(Mixture(density.kind, each.entries))
        is_free = ~scales.any(0)
        scales[0, is_free] = FLAT_SD
        return cls(centres, learned, scales, slab_precisions, tuple(mixtures), is_free)

    def orthogonalised(self, design: Tensor) -> Self:
        """In which those columns of this design are at right angles, and keep their lengths."""
        norms = design[:, self.is_free].norm(dim=0)
        inverse = invert_upper(triangular_root(design[:, self.is_free] / norms))
        return replace(self, rotation=inverse * norms / norms[:, None])

    def b(self, entries: Tensor) -> Tensor:
        """From the chains' entries."""
        return self._turned(entries, None if self.rotation is None else self.rotation.T) + self.centres

    def entries(self, b: Tensor) -> Tensor:
        return self._turned(b - self.centres, None if self.rotation is None else self.rotation.inverse().T)

    def columns(self, design: Tensor) -> Tensor:
        """Rewrite rows that multiply b, so that they multiply the chains' entries."""
        return self._turned(design, self.rotation)

    @cached_property
    def has_local(self) -> Tensor:
        return self._mask(self.mixtures)

    @cached_property
    def has_heavy_tails(self) -> Tensor:
        return self._mask([each for each in self.mixtures if each.kind.has_heavy_tails])

    def widths(self, theta: Tensor) -> Widths:
        sites = [each.transform(theta[:, at, None]) for at, each in self.learned.items()]
        factors = pad(torch.cat([theta[:, :0], *sites], dim=1), (1, 0), value=1.0)
        return Widths(factors @ self.scales, factors.pow(-2) @ self.slab_precisions)

    def learned_variance(self, theta: Tensor) -> Tensor:
        """(chain, 1): about the sum of the prior variances of the entries whose scale is learned."""
        scales, slab_precisions = self.widths(theta)
        of_horseshoes = scales / (slab_precisions * scales + slab_precisions.sqrt())
        return of_horseshoes.where(slab_precisions > 0, scales.square()) @ (self.scales[0] == 0).double()[:, None]

    def log_mixing(self, local: Tensor) -> Tensor:
        """Of each local scale, up to a constant."""
        log_densities = torch.zeros_like(local)
        for kind, entries in self.mixtures:
            log_densities[..., entries] = kind.log_mixing(local[..., entries])
        return log_densities

    def log_prob(self, b: Tensor, local: Tensor, precisions: Tensor) -> Tensor:
        """Of b less its centres, and the local scales."""
        of_b = precisions.log().addcmul_(precisions, b.square(), value=-1).sum(-1) / 2
        return total([of_b, *(kind.log_mixing(local[..., entries]).sum(-1) for kind, entries in self.mixtures)])

    def next_local(self, local: Tensor, b: Tensor, widths: Widths, generator: torch.Generator) -> Tensor:
        """Given b. Each kind draws as if it had no slab, and Metropolis's rule accounts for the factor √d · λ."""
        proposal, standard = local.clone(), b / widths.scales
        for kind, entries in self.mixtures:
            proposal[:, entries] = kind.next_local(local[:, entries], standard[:, entries], generator)
        before, after = (widths.precisions(each) * each.square() for each in (local, proposal))
        return proposal.where(uniform(*b.shape, generator=generator).square_() * before < after, local)

    def _turned(self, x: Tensor, matrix: Tensor | None) -> Tensor:
        return x if matrix is None else x.masked_scatter(self.is_free, x[..., self.is_free] @ matrix)

    def _mask(self, mixtures: Sequence[Mixture]) -> Tensor:
        mask = torch.zeros_like(self.centres, dtype=torch.bool)
        for each in mixtures:
            mask[each.entries] = True
        return mask
