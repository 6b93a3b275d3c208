"""Find the transport's stages from the Hessian at the guide.

1. Order b by stage, and call that v.
2. Factor v's precision as P = Rᵀ R with R lower triangular. Then v = R⁻¹ · noise draws each stage given the earlier
   ones. A stage's columns of R⁻¹ are moves of unit precision, in which the later stages follow.
3. Rotate a stage's moves, M = R⁻¹[:, own] · V, with V the eigenvectors of its prior's precision along them. The prior
   and the rest are then both diagonal, and can be rescaled apart: two quadratic forms, diagonalised together.

A stage's own entries are  v[own] = M[own] · c.  How it follows the earlier stages is its `response` to their c: row
`own` of  R · Δv = V · noise  gives  Δc = noise − Vᵀ · R[own, earlier] · Δv[earlier].
"""

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference.density.log_joint import Expansion, LogJoint
from pyro_regression.inference.mcmc.stage import Parts, Stage
from pyro_regression.inference.mcmc.subspace import unit_directions
from pyro_regression.inference.vi.ascent import Budget, maximize
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.linalg.dense import invert_upper, triangular_root
from pyro_regression.linalg.hessian import Hessian

LEAST_SHARE = 1e-12  # keeps the proportions defined along a direction that the rows do not see
PROBE = 0.5  # to measure a stretch, the guide is fitted again with the log scale this much higher
PROBE_GOAL = Goal(MultivariateNormal, tolerance=0.01, fix_theta=True)  # only its log determinant is needed
PROBE_BUDGET = Budget(steps=20)  # a rough stretch costs only speed


class _Quadratic(NamedTuple):
    """The expansion at the guide, in v, by where each part comes from."""

    data_root: Tensor  # (row, v)
    prior_precisions: Tensor  # (v)
    unscaled_root: Tensor  # (row, v)
    gradients: Parts
    theta_response: Tensor  # (v, θ): what θ does to the rows' gradient, beyond scaling it


def stages_at(log_joint: LogJoint, guide: Estimate, information_gradient: Tensor) -> list[Stage]:
    """`information_gradient` is that of the log of the family's information, by θ."""
    assert guide.factor is not None
    likelihood, prior, _ = log_joint.expand_parts(guide.loc, guide.factor.given_theta())
    hessian = likelihood.hessian + prior.hessian
    offset = guide.loc[: log_joint.size] - log_joint.prior.centres()

    members = _members(log_joint)
    spans = [slice(*ends) for ends in pairwise(accumulate([int(mask.sum()) for mask in members.values()], initial=0))]
    to_b = torch.cat([unit_directions(mask) for mask in members.values()])  # (v, b)
    quadratic = _quadratic(likelihood, prior, to_b, offset, information_gradient)
    root, inverse = _lower_root(quadratic)

    stages: list[Stage] = []
    earlier_axes, earlier_means = to_b.new_zeros(0, 0), to_b.new_zeros(0)  # v[earlier] = axes · c, and c's mean
    for at, (scale, is_member) in enumerate(members.items()):
        own = spans[at]
        rotation = _rotation(quadratic, inverse[:, own], own)
        moves = inverse[:, own] @ rotation
        shares, blur = _shares(quadratic, moves, spans[at:])
        gradients = _gradients(quadratic, moves, own)
        earlier_response = -(rotation.T @ root[own, : own.start] @ earlier_axes).T
        stage = Stage(
            scale=scale,
            directions=moves[own].T @ to_b[own],
            mean=rotation.T @ (root[own, own] @ offset[is_member]),
            shares=shares,
            gradients=gradients._replace(data=gradients.data - earlier_means @ earlier_response),  # `given` is not Δc
            response=torch.cat([quadratic.theta_response.T @ moves, earlier_response]),
            blur=blur,
            stretch=_stretch(log_joint, guide, hessian, scale, is_member),
        )
        stages.append(stage)
        earlier_axes = torch.block_diag(earlier_axes, moves[own])
        earlier_means = torch.cat([earlier_means, stage.mean])
    return stages


def _quadratic(
    likelihood: Expansion, prior: Expansion, to_b: Tensor, offset: Tensor, information_gradient: Tensor
) -> _Quadratic:
    """`offset` is the guide's mean less the priors' centre.

    As a scale shrinks, its entries must go to that centre, whatever the prior's shape. So the gradient that is rescaled
    with the prior is a Normal's about it, and any remainder is left unscaled.
    """
    size = len(offset)
    of_data = to_b @ likelihood.gradient[:size]
    of_prior = to_b @ (-prior.hessian.diagonal * offset)
    intercept_root = prior.hessian.root[prior.hessian.core.diagonal() > 0]
    return _Quadratic(
        data_root=likelihood.hessian.root @ to_b.T,
        prior_precisions=to_b.square() @ prior.hessian.diagonal,
        unscaled_root=intercept_root @ to_b.T,
        gradients=Parts(of_data, of_prior, to_b @ prior.gradient[:size] - of_prior),
        theta_response=-to_b @ likelihood.hessian.cross - torch.outer(of_data, information_gradient),
    )


def _lower_root(quadratic: _Quadratic) -> tuple[Tensor, Tensor]:
    """R and R⁻¹. Reversing the order of v makes the upper triangle of a QR factorisation a lower one."""
    stacked = torch.cat([quadratic.data_root, quadratic.unscaled_root, quadratic.prior_precisions.sqrt().diag()])
    upper = triangular_root(stacked.flip(1))
    return upper.flip(0, 1), invert_upper(upper).flip(0, 1)


def _rotation(quadratic: _Quadratic, moves: Tensor, own: slice) -> Tensor:
    """V. The intercept's prior is diagonalised with the stage's own, which is exact where neither is rescaled."""
    prior_root = torch.cat([quadratic.prior_precisions[own, None].sqrt() * moves[own], quadratic.unscaled_root @ moves])
    return torch.linalg.eigh(prior_root.T @ prior_root).eigenvectors


def _shares(quadratic: _Quadratic, moves: Tensor, spans: list[slice]) -> tuple[Parts, Tensor]:
    """The split of each move's unit precision, and of its data part into `blur`. `spans` begin with the stage's own."""
    of_own_prior, *of_later_priors = (quadratic.prior_precisions[span] @ moves[span].square() for span in spans)
    of_rows = (quadratic.data_root @ moves).square().sum(0) + LEAST_SHARE
    sources = torch.stack([of_rows, *of_later_priors])
    shares = Parts(sources.sum(0), of_own_prior, (quadratic.unscaled_root @ moves).square().sum(0))
    return shares, sources / shares.data


def _gradients(quadratic: _Quadratic, moves: Tensor, own: slice) -> Parts:
    """Along each move. As in `_shares`, the later stages' priors count with the rows."""
    data, prior, unscaled = quadratic.gradients
    later = slice(own.stop, None)
    return Parts(data @ moves + prior[later] @ moves[later], prior[own] @ moves[own], unscaled @ moves)


def _members(log_joint: LogJoint) -> dict[str | None, Tensor]:
    """Which entries of b each stage has, by its scale.

    There is a stage for each learned scale, and one for any fixed priors. The last takes all the entries that are left.
    """
    prior = log_joint.prior
    scales: list[str | None] = [*prior.learned_scales]
    if not scales or any(each.density.learned is None for each in prior.on_entries):
        scales.append(None)

    stage_of = torch.full((prior.size,), len(scales) - 1, device=log_joint.model.device)
    for each in prior.on_entries:
        stage_of[each.entries] = scales.index(each.density.learned)
    return {scale: stage_of == at for at, scale in enumerate(scales)}


def _stretch(log_joint: LogJoint, guide: Estimate, hessian: Hessian, scale: str | None, is_member: Tensor) -> float:
    """The power of the scale that multiplies a whole stage, chosen so that the map widens as the guide does."""
    if scale is None or log_joint.model.family.least_squares:
        return 0.0
    loc = guide.loc.clone()
    loc[log_joint.size + log_joint.hyperparameters.names.index(scale)] += PROBE
    refitted = maximize(log_joint, guide._replace(loc=loc), PROBE_GOAL, PROBE_BUDGET).estimate.hessian
    wider_prior = hessian.diagonal.where(~is_member, hessian.diagonal * math.exp(-2 * PROBE))

    # Log determinants of b's factor: as found, if the rows' Hessian had stayed, and if the whole stage had grown.
    found = refitted.factor.log_det()
    unstretched = replace(hessian, diagonal=wider_prior).factor.log_det()
    stretched = hessian.factor.log_det() + PROBE * is_member.sum()
    return float(((found - unstretched) / (stretched - unstretched)).nan_to_num(0).clamp(0, 1))
