"""The log joint density of a model with group effects, in parts.

A row's linear predictors are  η = base + e,  where the vector e is linear in the effects, b and the shifts.
A prior on b is a density of values t, which are linear in b and have a variance of about 1 whatever their scale is.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data import Block, Source
from pyro_regression.data.indexed import Indexed, IndexedDesign, arranged
from pyro_regression.guides.effects import as_sites, given_vector, standardised
from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.mcmc.correction import CHAINS
from pyro_regression.linalg import stacks
from pyro_regression.linalg.dense import eye, with_ones
from pyro_regression.model import Layout, Model, Sites
from pyro_regression.model.terms import GroupEffects, LinearPrior, LocationScale
from pyro_regression.priors.kinds import NORMAL
from pyro_regression.tensors import total

ALL = slice(None)
ROW_COST = 5  # of a row's log likelihood, in entry-wise operations
LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False)
class StandardPrior:
    """t = matrix · (b, shifts, −1), over any learned scale."""

    prior: LinearPrior[Any]
    matrix: Tensor
    centre: Tensor  # of the prior's own values
    sd: Tensor  # likewise, at a learned scale of 1

    @classmethod
    def of(cls, prior: LinearPrior[Any], size: int, shifts: int) -> Self:
        rough = prior.density.rough
        sd = (rough.scale / rough.kind.precision**0.5).reshape(-1, 1)
        offset = rough.loc - prior.values(sd.new_zeros(size))
        matrix = torch.column_stack([pad(prior.times(eye(size, sd)).T, (0, shifts)), offset]) / sd
        return cls(prior, matrix, rough.loc, sd[:, 0])

    @property
    def is_normal(self) -> bool:
        return isinstance(self.prior.density, LocationScale) and self.prior.density.kind == NORMAL

    @property
    def reads_the_family(self) -> bool:
        """Whether the density of t depends on θ, as that of cutpoints does on their gaps."""
        return self.prior.density.learned is None and bool(self.prior.density.hyperparameters)

    def values(self, given: Tensor, sites: Sites) -> Tensor:
        """(batch, 1, value): like the rows' e, but with one entry each."""
        t, learned = given @ self.matrix.T, self.prior.density.learned
        return (t if learned is None else t / sites[learned][:, None])[:, None]

    def log_prob(self, t: Tensor, sites: Sites) -> Tensor:
        """Of each value."""
        density = self.prior.density
        own = {
            name: t.new_ones(()) if name == density.learned else sites[name][:, None]
            for name in density.hyperparameters
        }
        return density.log_prob(self.centre + self.sd * t.squeeze(-2), own) + self.sd.log()


@dataclass(frozen=True, eq=False)
class Problem:
    model: Model
    prior: LogPrior
    source: Source  # that the rest was read from
    design: IndexedDesign
    rows: Block  # without X and the offset. Unless they are Gaussian, they are in the order of the finest factor
    base: Tensor  # (predictor, row): the offsets, and the linear predictors where b is zero
    count: float  # the sum of the weights
    # Of y's sum of squares, from which the residuals' is found by subtraction. Adding this much keeps that positive.
    residual_floor: float = 1e-13

    @classmethod
    def of(cls, model: Model, rows: Source) -> Self:
        layout = model.layout
        block = rows.whole(model.device)
        factors = _factors(layout, block.X)
        if not model.family.least_squares:
            (finest, *_), _, _ = arranged(factors)
            block = block.rows(finest.codes.argsort(stable=True))
            factors = _factors(layout, block.X)
        assert block.y is not None

        centre = layout.row_of(model.coefficients.predictor, model.coefficients.centre)
        centred = with_ones(block.X[:, : len(centre)], centre)
        design = IndexedDesign.of(factors, _dense_columns(layout, centred, centre))
        base = layout.base(centred, centre)
        if block.offset is not None:
            base[0] += block.offset
        return cls(
            model=model,
            prior=LogPrior.of(model, residual_floor=0.0),
            source=rows,
            design=design,
            rows=block._replace(X=None, offset=None),
            base=base,
            count=len(block.y) if block.weights is None else float(block.weights.sum()),
        )

    def with_dense(self, dense: Tensor) -> Self:
        """With other dense columns in the design."""
        return replace(self, design=IndexedDesign.of(self.design.factors, dense))

    @cached_property
    def order(self) -> tuple[int, ...]:
        """Of the design's factors among the model's."""
        names = [term.name for term in self.model.layout.groups]
        return tuple(names.index(each.name) for each in self.design.factors)

    @cached_property
    def standard_priors(self) -> list[StandardPrior]:
        """The proper ones."""
        return [StandardPrior.of(each, self.size, len(self.model.layout.shifts)) for each in self.prior.proper]

    @property
    def has_normal_priors(self) -> bool:
        return all(each.is_normal for each in self.standard_priors)

    @property
    def cost(self) -> float:
        """Of the density at one point, in entry-wise operations."""
        family = self.model.family
        return self.design.structure.cost + (0 if family.least_squares else ROW_COST * family.cost * len(self.design))

    @property
    def terms(self) -> list[GroupEffects]:
        """In the design's order, which is that of any list of effects."""
        return [self.model.layout.groups[at] for at in self.order]

    @property
    def size(self) -> int:
        """Of b."""
        return self.prior.size

    @property
    def numbers(self) -> int:
        """That a pass over a batch of points works on."""
        return CHAINS * (self.base.numel() + self.design.structure.numbers)

    def sites(self, theta: Tensor) -> Sites:
        """Each (batch)."""
        return self.model.layout.hyperparameters.constrain(theta)

    def all_sites(self, b: Tensor, theta: Tensor, effects: Sequence[Tensor]) -> Sites:
        """Of a batch of draws."""
        layout = self.model.layout
        sites = layout.sites(torch.cat([b, theta], dim=1))
        return sites | layout.derived(sites) | as_sites(self.terms, effects)

    def whole_levels(self, length: int) -> Iterator[tuple[slice, range]]:
        """The rows in pieces of about this `length`, each with its levels of the finest factor."""
        starts = self._level_starts
        cuts = np.unique([*starts.searchsorted(np.arange(0, starts[-1], length)), len(starts) - 1]).tolist()
        return ((slice(starts[first], starts[last]), range(first, last)) for first, last in pairwise(cuts))

    @cached_property
    def _level_starts(self) -> np.ndarray:
        finest = self.design.factors[0]
        return pad(finest.codes.bincount(minlength=finest.levels).cumsum(0), (1, 0)).cpu().numpy()

    def row_log_probs(self, e: Tensor, sites: Sites, chosen: slice | Tensor = ALL) -> Tensor:
        """Each row's weighted log likelihood, for e (…, batch, predictor, row)."""
        rows, model = self.rows.rows(chosen), self.model
        as_columns = {name: sites[name][:, None] for name in model.free.names}
        etas = stacks.entries(e + self.base[:, chosen])
        log_probs = model.distribution(etas, as_columns, rows.conditions).log_prob(rows.y)
        return log_probs if rows.weights is None else log_probs * rows.weights

    def log_hyperprior(self, theta: Tensor, sites: Sites, with_jacobian: bool = True) -> Tensor:
        hyperparameters = self.model.layout.hyperparameters
        summands = hyperparameters.log_priors(sites)
        if with_jacobian:
            summands += hyperparameters.log_jacobians(theta, sites)
        return total(summands) if summands else theta.new_zeros(len(theta))

    def effects_log_probs(self, effects: Sequence[Tensor], sites: Sites) -> list[Tensor]:
        """The prior of each term's standardised effects."""
        return [
            standard_log_prob(standardised(term, own, sites)) for term, own in zip(self.terms, effects, strict=True)
        ]

    def log_joint(self, b: Tensor, theta: Tensor, effects: Sequence[Tensor], with_jacobian: bool = True) -> Tensor:
        """Of the model's sites, at a batch of points."""
        sites = self.sites(theta)
        e = self.design.times(given_vector(self.model, b, sites)[:, :-1], effects)
        summands = [self.row_log_probs(e, sites).sum(1), self.log_hyperprior(theta, sites, with_jacobian)]
        as_columns = {name: site[:, None] for name, site in sites.items()}
        summands += [prior.log_prob(prior.values(b), as_columns) for prior in self.prior.proper]
        summands += self.effects_log_probs(effects, sites)
        return total(summands) + self.model.layout.log_det


def standard_log_prob(noise: Tensor) -> Tensor:
    """Of independent standard Normals, for each member of the batch."""
    return noise.flatten(1).square().sum(1) / -2 - noise[0].numel() * LOG_ROOT_2PI


def _dense_columns(layout: Layout, centred: Tensor, centre: Tensor) -> Tensor:
    """(b and shifts, predictor, row)."""
    of_b = layout.design(centred, centre).permute(2, 0, 1)
    dense = pad(of_b, (0, 0, 0, 0, 0, len(layout.shifts))).contiguous()
    for column, term in enumerate(layout.shifts, layout.size):
        dense[column, term.predictor.position] = 1
    return dense


def _factors(layout: Layout, X: Tensor) -> list[Indexed]:
    return [_indexed(term, X, len(layout.predictors)) for term in layout.groups]


def _indexed(term: GroupEffects, X: Tensor, predictors: int) -> Indexed:
    grouping = term.grouping
    columns = (grouping.design(X) - term.centre).T.contiguous()
    position = term.predictor.position
    loading = -X.new_ones(predictors) if position is None else eye(predictors, X)[position]
    return Indexed(term.name, grouping.codes(X), len(grouping.levels), columns, grouping.has_intercept, loading)
