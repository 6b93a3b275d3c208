"""Find the transport's stages from the Hessian at the guide.

1. Order b by stage, and reduce each wide group to the span of the rows. Call those coordinates a.
2. Factor a's precision as P = Rᵀ R with R lower triangular. Then a = R⁻¹ · noise draws each stage given the earlier
   ones, and the columns of R⁻¹ are directions of unit precision along which the later stages follow.
3. Turn each stage's directions onto the eigenvectors of its prior's precision. The prior and the rest are then both
   diagonal along them, and so can be rescaled apart: a simultaneous diagonalisation of two quadratic forms.
"""

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.stage import NullSpace, Parts, Stage
from pyro_regression.inference.mcmc.subspace import RowSpace, unit_directions
from pyro_regression.inference.vi.ascent import Budget, maximize
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.linalg.dense import invert_upper, triangular_root
from pyro_regression.linalg.factors import diagonal_sds, is_low_rank
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model.terms import EntryPrior

LEAST_SHARE = 1e-12  # keeps the proportions defined along a direction that the rows do not see
# To measure a stretch, the guide is fitted again with the log scale this much higher.
PROBE, PROBE_GOAL, PROBE_BUDGET = 0.5, Goal(MultivariateNormal, 0.01, fix_theta=True), Budget(20)


class _Group(NamedTuple):
    """A stage's part of a."""

    scale: str | None
    is_member: Tensor  # per entry of b
    directions: Tensor  # (a, b)
    mean: Tensor  # (a)
    null_spaces: tuple[NullSpace, ...]


def stages_at(log_joint: LogJoint, guide: Estimate, information_gradient: Tensor) -> list[Stage]:
    """`information_gradient` is that of the log of the family's information, by θ."""
    assert guide.factor is not None
    size = log_joint.size
    rows, priors, _ = log_joint.expand_parts(guide.loc, guide.factor.given_theta())
    hessian = rows.hessian + priors.hessian
    offset = guide.loc[:size] - log_joint.prior.centres()

    # Step 1. Everything below is in a.
    groups = _groups(log_joint, hessian, offset)
    spans = [slice(*ends) for ends in pairwise(accumulate([len(group.mean) for group in groups], initial=0))]
    to_b = torch.cat([group.directions for group in groups])
    data_root = rows.hessian.root @ to_b.T
    fixed_root = priors.hessian.root[len(log_joint.likelihood.basis) :] @ to_b.T
    prior_precisions = to_b.square() @ hessian.diagonal

    # As a scale shrinks, its entries must go to the prior's centre, whatever the prior's shape. So a prior's gradient
    # is taken as a Normal's about that centre, and any remainder is not rescaled.
    data_gradient = to_b @ rows.gradient[:size]
    prior_gradient = to_b @ (-hessian.diagonal * offset)
    fixed_gradient = to_b @ priors.gradient[:size] - prior_gradient
    # What θ does to the rows' gradient, beyond scaling it.
    theta_response = -to_b @ rows.hessian.cross - torch.outer(data_gradient, information_gradient)

    # Step 2. Reversing the order makes the upper triangle of a QR factorisation a lower one.
    reversed_root = triangular_root(torch.cat([data_root, fixed_root, prior_precisions.sqrt().diag()]).flip(1))
    root, inverse = reversed_root.flip(0, 1), invert_upper(reversed_root).flip(0, 1)

    stages: list[Stage] = []
    earlier_axes = to_b.new_zeros(0, 0)  # (a, c) of the stages so far
    for at, (group, own) in enumerate(zip(groups, spans, strict=True)):
        # Step 3.
        prior_root = torch.cat([prior_precisions[own, None].sqrt() * inverse[own, own], fixed_root @ inverse[:, own]])
        _, rotation = torch.linalg.eigh(prior_root.T @ prior_root)
        moves = inverse[:, own] @ rotation  # (a, c): each coordinate's move, with the later stages following
        later = slice(own.stop, None)

        prior_shares = [prior_precisions[span] @ moves[span].square() for span in spans[at:]]
        blur = torch.stack([(data_root @ moves).square().sum(0) + LEAST_SHARE, *prior_shares[1:]])
        shares = Parts(blur.sum(0), prior_shares[0], (fixed_root @ moves).square().sum(0))
        gradients = Parts(
            data=data_gradient @ moves + prior_gradient[later] @ moves[later],
            prior=prior_gradient[own] @ moves[own],
            fixed=fixed_gradient @ moves,
        )
        earlier_response = -(rotation.T @ root[own, : own.start] @ earlier_axes).T
        earlier_means = torch.cat([to_b.new_zeros(0), *(stage.mean for stage in stages)])
        stage = Stage(
            scale=group.scale,
            directions=moves[own].T @ group.directions,
            mean=rotation.T @ (root[own, own] @ group.mean),
            shares=shares,
            gradients=gradients._replace(data=gradients.data - earlier_means @ earlier_response),
            response=torch.cat([theta_response.T @ moves, earlier_response]),
            blur=blur / blur.sum(0),
            null_spaces=group.null_spaces,
            stretch=_stretch(log_joint, guide, hessian, group),
        )
        stages.append(stage)
        earlier_axes = torch.block_diag(earlier_axes, moves[own])
    return stages


def _groups(log_joint: LogJoint, hessian: Hessian, offset: Tensor) -> list[_Group]:
    """One for each learned scale, and one for any fixed priors. The last also takes the entries that have none."""
    by_scale: dict[str | None, list[EntryPrior]] = {**log_joint.prior.learned_scales}  # type: ignore[dict-item]
    fixed = [prior for prior in log_joint.prior.on_entries if prior.density.learned is None]
    if fixed or not by_scale:
        by_scale[None] = fixed

    groups: list[_Group] = []
    is_free = torch.ones_like(offset, dtype=torch.bool)
    for scale, priors in by_scale.items():
        is_member = torch.zeros_like(is_free)
        for prior in priors:
            is_member[prior.entries] = True
        if len(groups) == len(by_scale) - 1:
            is_member = is_free
        is_free = is_free & ~is_member

        is_whole, directions, means, null_spaces = is_member.clone(), [], [], []
        for prior in priors:
            if is_low_rank(len(prior), len(log_joint.basis)):
                sds = diagonal_sds(hessian.root, hessian.diagonal)[prior.entries]
                space = RowSpace.of(log_joint.basis, prior.entries, sds)
                seen, unseen = space.split(offset[prior.entries] / sds)
                is_whole[prior.entries] = False
                directions.append(space.directions(len(offset)))
                means.append(seen)
                null_spaces.append(NullSpace(space, unseen))
        all_directions = torch.cat([unit_directions(is_whole), *directions])
        groups.append(_Group(scale, is_member, all_directions, torch.cat([offset[is_whole], *means]), (*null_spaces,)))
    return groups


def _stretch(log_joint: LogJoint, guide: Estimate, hessian: Hessian, group: _Group) -> float:
    """The power of the scale that multiplies a whole stage, chosen so that the map widens as the guide does."""
    if group.scale is None or log_joint.model.family.least_squares:
        return 0.0
    loc = guide.loc.clone()
    loc[log_joint.size + log_joint.hyperparameters.names.index(group.scale)] += PROBE
    refitted = maximize(log_joint, guide._replace(loc=loc), PROBE_GOAL, PROBE_BUDGET).estimate.hessian
    wider_prior = hessian.diagonal.where(~group.is_member, hessian.diagonal * math.exp(-2 * PROBE))

    # Log determinants of b's factor: as found, if the rows' Hessian had stayed, and if the whole stage had grown.
    found = refitted.factor.log_det()
    unstretched = replace(hessian, diagonal=wider_prior).factor.log_det()
    stretched = hessian.factor.log_det() + PROBE * group.is_member.sum()
    return float(((found - unstretched) / (stretched - unstretched)).nan_to_num(0).clamp(0, 1))
