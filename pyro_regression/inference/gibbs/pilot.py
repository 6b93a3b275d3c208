"""Where the chains start: at a mode of the same model under fixed Normal priors.

Such a prior shares an effect evenly among columns that are alike. Each chain then chooses among them for itself, so
that chains which cannot cross between those modes disagree, and R-hat says so. Modes that the search of `vi/modes`
finds lie further apart. The chains then start at the best, and are held against the others.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.guides import Delta, MultivariateNormal
from pyro_regression.inference.collapsed.mode import find_mode
from pyro_regression.inference.collapsed.peak import ROUGH_MODE
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import WorkingModel
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.gibbs.grouped import GroupedRows
from pyro_regression.inference.gibbs.rows import ExpandedRows, UngroupedRows
from pyro_regression.inference.gibbs.scales import GivenScales
from pyro_regression.inference.gibbs.target import Point, Rest
from pyro_regression.inference.vi.ascent import ROUGH, Budget, Optimum, maximize
from pyro_regression.inference.vi.check import ACCEPTABLE, guide_error
from pyro_regression.inference.vi.modes import find_optima
from pyro_regression.inference.vi.optimum import find_optimum, first_start, is_coupled
from pyro_regression.inference.vi.start import cold_start
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.model import Layout, Model, Sites
from pyro_regression.model.terms import Coefficients, ColumnGroup, LocationScale, Term
from pyro_regression.priors.kinds import NORMAL
from pyro_regression.randomness import randn

COSTLY = 20_000  # entry-wise operations in the rows' density, from which it pays to ask if its expansion will do
SCALES_SPREAD = 0.5  # of the chains' first log scales. The other entries of θ have 1 / √rows
LOCAL_STEPS = 2
RIVAL = 6.0  # in the ELBO, below the best mode. It is generous, since the pilot's priors may not be the model's
NEAR = 3.0  # sds of a χ² above its mean


class Pilot(NamedTuple):
    rest: Rest
    b: Tensor
    sites: Sites  # those of θ that it has found
    losses: list[float]
    rivals: tuple[Estimate, ...]  # the other modes that may hold some of the mass

    @classmethod
    def at(cls, rest: Rest, best: Optimum, *others: Optimum) -> Self:
        b, theta = best.estimate.loc.tensor_split([best.log_joint.size])
        rivals = tuple(each.estimate for each in others if each.last.value > best.last.value - RIVAL)
        return cls(rest, b, best.log_joint.hyperparameters.constrain(theta), best.losses, rivals)

    def has_missed_a_mode(self, b: Tensor) -> bool:
        """Whether a rival has none of these draws near it."""
        near = len(self.b) + NEAR * (2 * len(self.b)) ** 0.5
        return any(
            not torch.vmap(rival.hessian.squared_length)(b - rival.loc[: len(self.b)]).min() < near
            for rival in self.rivals
        )

    def start(self, prior: LogPrior, chains: int, generator: torch.Generator) -> Point:
        scales, hyperparameters = GivenScales.of(prior), prior.model.layout.hyperparameters
        theta = randn(chains, len(hyperparameters), generator=generator)
        for at, each in enumerate(hyperparameters):
            theta[:, at] *= SCALES_SPREAD if at in scales.learned else prior.model.row_count**-0.5
            theta[:, at] += each.transform.inv(self.sites[each.name]) if each.name in self.sites else each.start
        b = scales.entries(self.b).repeat(chains, 1)
        local, widths = torch.ones_like(b), scales.widths(theta)
        for _ in range(LOCAL_STEPS):
            local = scales.next_local(local, b, widths, generator)
        return Point(b, local, theta, b.new_zeros(chains, self.rest.effects_size), b.new_zeros(chains))


def without_groups(log_joint: LogJoint, budget: Budget, generator: torch.Generator) -> Pilot:
    prior = log_joint.prior
    model = _with_normal_priors(log_joint.model, log_joint.moments.count)
    likelihood = replace(log_joint.likelihood, model=model)
    plain = replace(log_joint, likelihood=likelihood, prior=LogPrior.of(model, prior.residual_floor))
    rest = UngroupedRows(replace(log_joint, prior=replace(prior, on_entries=())))
    if prior.has_flat_part and model.family.can_saturate:
        find_optimum(plain, Delta, budget)  # it refuses separated data

    if is_coupled(plain, MultivariateNormal):  # the joint density may have no mode
        return Pilot.at(rest, maximize(plain, cold_start(plain), Goal(Delta, ROUGH, fix_theta=True), budget))

    may_expand = rest.cost >= COSTLY and not model.family.least_squares
    if may_expand or not model.family.log_concave:
        optima = find_optima(plain, MultivariateNormal, budget)
    else:
        optima = [first_start(plain, budget).mode]
    if may_expand and len(optima) == 1 and _is_normal(optima[0], generator):
        rest = ExpandedRows.of(rest.log_joint)

    # A tight prior can also win outright, with the misfit put down to noise. A horseshoe's tails are too heavy to.
    if len(model.free) and not log_joint.model.layout.has_horseshoe and not prior.learned_scales:
        optima = find_optima(log_joint, MultivariateNormal, budget)
    return Pilot.at(rest, *optima)


def _is_normal(found: Optimum, generator: torch.Generator) -> bool:
    loc, factor, _ = found.estimate
    assert factor is not None
    return found.converged and guide_error(found.log_joint, loc, factor, generator) <= ACCEPTABLE


def with_groups(problem: Problem, ungrouped: Pilot) -> Pilot:
    model = _with_normal_priors(problem.model, problem.count)
    own = replace(problem, prior=replace(problem.prior, on_entries=()))
    if model.family.least_squares:
        return ungrouped._replace(rivals=(), rest=GroupedRows.of(own, WorkingModel.least_squares(own).rows))
    hyperparameters = model.layout.hyperparameters
    sites = hyperparameters.constrain(model.layout.origin[problem.size :]) | ungrouped.sites
    theta = torch.stack(hyperparameters.unconstrain(sites)) if sites else ungrouped.b[:0]
    mode = find_mode(replace(problem, model=model, prior=LogPrior.of(model, 0.0)), theta, ROUGH_MODE)
    return ungrouped._replace(rivals=(), rest=GroupedRows.of(own, mode.rows), b=mode.point.b[0])


def _with_normal_priors(model: Model, count: float) -> Model:
    """As wide as the priors at their first guess. Heavy tails let large effects through, so those are at least weak."""
    layout = model.layout
    sites = layout.hyperparameters.constrain(layout.origin[layout.size :])
    weak = 1.0 if layout.size <= count / 2 else layout.size**-0.5  # in b

    def normal(group: ColumnGroup, unit: Tensor) -> ColumnGroup:
        density = group.density
        if density.is_flat:
            return group
        sds = density.precisions(sites).rsqrt()
        if density.kind.has_heavy_tails:
            sds = sds.maximum(weak * unit[group.columns])
        return ColumnGroup(group.columns, LocationScale(NORMAL, density.loc, sds))

    def plain(term: Term) -> Term:
        if not isinstance(term, Coefficients):
            return term
        return replace(term, groups=tuple(normal(group, term.unit) for group in term.groups), hyperparameters=())

    return replace(model, layout=Layout.of(tuple(map(plain, layout.terms)), model.free))
