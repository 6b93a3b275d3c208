"""The group effects given (b, θ): a Normal, which is their prior times a quadratic in place of the likelihood.

With v = (effects, b, shifts, −1), a Gram matrix A, and the information ρ(θ) of a row,

    q(effects | b, θ) ∝ Normal(effects; 0, Σ(θ)) · exp(−½ ρ vᵀ A v).

Since θ enters through the prior itself, the effects shrink to zero with their sd, and are free of it where the rows fix
them (Tan 2021). For Gaussian rows and their own Gram matrix, this is the exact conditional posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.linalg.blocked import BlockedFactor, BlockedGram, Shape, Structure
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.patterns import FullPattern
from pyro_regression.model import Model, Sites
from pyro_regression.model.terms import GroupEffects
from pyro_regression.tensors import total


@dataclass(frozen=True, eq=False)
class EffectsGram:
    """A, for some of a model's grouping factors."""

    order: tuple[int, ...]  # their places among the model's
    matrix: BlockedGram

    def terms(self, model: Model) -> list[GroupEffects]:
        return [model.layout.groups[at] for at in self.order]

    def given(self, model: Model, sites: Sites, count: int) -> "EffectsGivenTheta":
        """For a batch of `count` θ, whose sites are (batch)."""
        terms, tail = self.terms(model), self.matrix.tail
        information = tail.new_ones(count) * model.information(sites)
        noise_sd = information.rsqrt()
        roots = [_inverse(term.factor(sites)) * noise_sd[:, None, None] for term in terms]
        factor = self.matrix.eliminate([root.mT @ root if root.shape[1] > 1 else root.square() for root in roots])
        pairs = zip(roots, self.matrix.structure.shapes, strict=True)
        of_priors = total([shape.levels * root.diagonal(dim1=1, dim2=2).log().sum(1) for root, shape in pairs])
        return EffectsGivenTheta(factor, information, noise_sd, of_priors - factor.log_det())


class EffectsGivenTheta(NamedTuple):
    factor: BlockedFactor
    information: Tensor  # ρ
    noise_sd: Tensor  # 1 / √ρ
    log_shrinkage: Tensor  # the log determinant of the map from standard noise to the standard effects

    @property
    def remainder(self) -> Tensor:
        """ρ A, with the effects integrated out."""
        return self.factor.remainder * self.information[:, None, None]

    def effects(self, noise: Tensor, given: Tensor) -> list[Tensor]:
        """The centred effects (draw, column, level) of each term. `given` is (b, shifts, −1)."""
        return self.factor.solve(noise * self.noise_sd[:, None], given)


def given_vector(model: Model, b: Tensor, sites: Sites) -> Tensor:
    """(b, shifts, −1), for each row of `b`."""
    shifts = [sites[term.site].expand(len(b))[:, None] for term in model.layout.shifts]
    return pad(torch.cat([b, *shifts], dim=1), (0, 1), value=-1.0)


def as_sites(terms: Sequence[GroupEffects], effects: Sequence[Tensor]) -> Sites:
    """From centred effects (draw, column, level)."""
    return {term.effects.name: term.uncentred(own.mT) for term, own in zip(terms, effects, strict=True)}


def standardised(term: GroupEffects, effects: Tensor, sites: Sites) -> Tensor:
    """Λ⁻¹ times centred effects (draw, column, level)."""
    return _inverse(term.factor(sites)) @ effects


def _inverse(triangle: Tensor) -> Tensor:
    if triangle.shape[-1] == 1:
        return triangle.reciprocal()
    return torch.linalg.solve_triangular(triangle, eye(triangle.shape[-1], triangle), upper=False)


class PerLevel(NamedTuple):
    """A trainable A for one factor: each level is as if observed once, at a mean that is linear in (b, shifts, −1).

    Its entries are in units of the prior's sds at the first guess of θ, so that one learning rate suits them all.
    """

    log_root: Tensor  # (column, level): the log diagonal of a triangular root of the observation's precision
    loading: Tensor  # (column, given, level)
    triangle: Tensor | None  # (column, column, level): that root's rows over their diagonal, where it has more

    @classmethod
    def untrained(cls, model: Model, term: GroupEffects) -> Self:
        count, width = term.shape
        given = model.layout.size + len(model.layout.shifts) + 1
        triangle = term.centre.new_zeros(width, width, count) if width > 1 else None
        return cls(term.centre.new_zeros(width, count), term.centre.new_zeros(width, given, count), triangle)

    def to(self, model: Model) -> "PerLevel":
        """On its device and in its dtype. Gradients still reach the original."""
        return PerLevel._make(None if x is None else x.to(model.device, model.dtype) for x in self)

    def gram(self, model: Model, at: int) -> EffectsGram:
        term = model.layout.groups[at]
        count, width = term.shape
        unit, information = _units(model, term)
        root = eye(width, unit)[..., None]
        if self.triangle is not None:
            root = root + self.triangle * torch.ones_like(root[..., 0]).triu(1)[..., None]
        root = root * self.log_root.exp()[:, None] / information**0.5
        precision = torch.einsum("ail,ajl->ijl", root, root)
        size = self.loading.shape[1]
        strips = -torch.einsum("ijl,jgl->igl", precision, self.loading)
        structure = Structure((Shape(width, count),), (), (), FullPattern(size, count))
        gram = BlockedGram(
            structure, precision / unit[:, None] / unit, strips / unit[:, None], unit.new_zeros(size, size)
        )
        return EffectsGram((at,), gram)


def _units(model: Model, term: GroupEffects) -> tuple[Tensor, Tensor | float]:
    """At the first guess of θ: each column's sd (column, 1), and the information of a row."""
    layout = model.layout
    sites = layout.hyperparameters.constrain(layout.origin[layout.size :])
    return term.factor(sites).norm(dim=1, keepdim=True), model.information(sites)


def draw_effects(
    model: Model, grams: Sequence[EffectsGram], b: Tensor, theta: Tensor, noise: Tensor
) -> tuple[list[Tensor], Tensor]:
    """The centred effects of each of the model's factors, and the log Jacobian from `noise` to the standard ones.

    `theta` has one row, or one for each row of `b`.
    """
    sites = model.layout.hyperparameters.constrain(theta)
    given = given_vector(model, b, sites)
    effects: dict[int, Tensor] = {}
    log_jacobians = []
    noises = noise.split([each.matrix.structure.size for each in grams], dim=1)
    for gram, own_noise in zip(grams, noises, strict=True):
        conditional = gram.given(model, sites, len(theta))
        effects |= dict(zip(gram.order, conditional.effects(own_noise, given), strict=True))
        log_jacobians.append(conditional.log_shrinkage)
    return [effects[at] for at in sorted(effects)], total(log_jacobians)
