"""Build a model whose default priors leave alone what the data show.

A column's mean and sd may belong to a long tail in which the rows say nothing: a logistic model learns nothing from
doses that all work, nor a Student-t model from an age coded 999. A prior scaled to those would flatten the effect. So
the centre and the spreads are taken again among the rows that do inform the fit:

- under a link, with each row weighted by its information at a pilot MAP;
- under the identity link with heavy tails, from the bulk of the rows.

That replaces the first ones only where a spread halves, or the pilot lies over one sd out in the intercept's prior. A
prior is never narrowed. Each linear predictor has its own, except that classes pool their information.

The pilot is repeated under the new priors until the spreads settle. Under separation they have nothing to settle at,
and the prior is made only as wide as it takes to fit the separated rows well: whether that is all the rows, or those
off one tied value, as with a count that is mostly zero.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, compress, takewhile
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.alerts import listing
from pyro_regression.data import Moments, Rows, Source
from pyro_regression.data.bulk import bulks
from pyro_regression.guides import Delta
from pyro_regression.hardware import row_dtype
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.identifiability import check_dispersions, has_flat_prior
from pyro_regression.inference.vi.ascent import EXACT, Budget, Optimum, maximize
from pyro_regression.inference.vi.optimum import Start, first_start
from pyro_regression.inference.vi.start import cold_start
from pyro_regression.inference.vi.step import Goal
from pyro_regression.linalg.dense import psd_root
from pyro_regression.model import DataScales, Model, ModelScales, Specification, build_model
from pyro_regression.model.columns import Columns
from pyro_regression.model.group_prior import with_group_effects
from pyro_regression.model.scales import DEFAULT_WIDTH, MARGIN
from pyro_regression.tensors import moved

NARROWER = 2.0  # times, that an informed spread must be to count. Short of it, shrinkage is under half a standard error
WIDEST_TAIL = 1e8  # a column's sd, in median absolute deviations, up to which double precision resolves its bulk
TAIL = 10.0  # the same, from which a pilot is tried at the scale of the bulk
MOST_ROUNDS = 6  # spreads that still fall after these have nothing to settle at
# A last pilot moves perfectly fitted rows by some 20 on the link's scale. A prior sd of a fifth of that is ample.
AMPLE = 1 / 5
SEPARATED = 3.0  # the information of all the rows, which for a dozen coin tosses is this much
SHARP = 0.04  # the mean information of a row: a sixth of a coin toss's
PILOT_BUDGET = Budget(100)
NO_SPREAD = 1e-12  # an informed spread this small, relative to the first, is that of rows that were left out or sampled


class Built(NamedTuple):
    model: Model
    start: Start | None = None  # the pilot, if it was on this very model but for any group effects


def default_model(spec: Specification, rows: Source, moments: Moments, device: torch.device) -> Built:
    """The model lives on `device`."""
    ungrouped = rows.without_groups()
    scales = ModelScales.of(spec, ungrouped, moments)
    model, start = _without_groups(spec, ungrouped, scales, device)
    return Built(with_group_effects(model, spec.group_prior, rows, scales), start)


def _without_groups(spec: Specification, rows: Source, scales: ModelScales, device: torch.device) -> Built:
    moments, main = scales.moments, scales.main
    has_defaults = [each.has_defaults and each.spec.link != "identity" for each in scales.of_predictors]
    if spec.family.least_squares or main.is_crowded:
        return Built(build_model(spec, rows, scales, device))
    rows = rows.counted()
    is_heavy_tailed = spec.family.link == "identity" and not spec.family.log_concave
    if is_heavy_tailed and main.has_defaults and (found := bulks(rows, moments)):
        _check_tails(rows, moments, _typical_deviations(rows, moments.device))
        bulk = found[-1].moments.of_columns(list(main.predictor.columns))
        scales = _with(scales, {main: _focused(main, _Evidence.of(main, bulk))})

    model = build_model(spec, rows, scales, device)
    if not any(has_defaults):
        return Built(model)
    check_dispersions(moved(model, moments.device), moments)
    has_mode = not (has_flat_prior(model) or model.layout.has_learned_scales or model.layout.has_heavy_tails)
    if has_mode:
        pilot = _Pilot(spec, rows, scales)
        start = first_start(pilot.log_joint(model), PILOT_BUDGET)
    else:
        all_defaults = replace(spec, prior=None, intercept_prior=None)
        # A smooth's learned scale would leave the pilot no mode.
        plain = replace(rows, table=rows.table.without_smooths()) if isinstance(rows, Rows) else rows
        pilot = _Pilot(all_defaults, plain, ModelScales.of(all_defaults, plain, moments))
        start = first_start(pilot.log_joint(), PILOT_BUDGET)
    if all(_focused(each, _Evidence.at(each, scales, start.mode)) is each for each in _under_links(scales)):
        return Built(model, start if has_mode else None)

    typical = _typical_deviations(rows, moments.device)
    _check_tails(rows, moments, typical)
    modes = list(_rounds(pilot, start, typical))
    settled = {each: _settled(each, scales, modes) for each in _under_links(scales)}
    return Built(build_model(spec, rows, _with(scales, settled), device))


def _under_links(scales: ModelScales) -> list[DataScales]:
    return [each for each in scales.of_predictors if each.spec.link != "identity"]


def _with(scales: ModelScales, new: dict[DataScales, DataScales]) -> ModelScales:
    return replace(scales, of_predictors=tuple(new.get(each, each) for each in scales.of_predictors))


def _typical_deviations(rows: Source, device: torch.device) -> Tensor:
    """Each column's median absolute deviation, in the first block."""
    block = next(rows.blocks(device), None)
    deviations = None if block is None else (block.X - block.X.median(0).values).abs().median(0).values.cpu()
    return rows.agreed(deviations).to(device)


def _check_tails(rows: Source, moments: Moments, typical: Tensor) -> None:
    """Sums over a column with too wide a tail keep no digits of its other rows, whose effect would read as zero."""
    is_lost = (typical > 0) & (moments.sds(centred=True)[:-1] > WIDEST_TAIL * typical)
    if names := list(compress(rows.table.names, is_lost.tolist())):
        raise ValueError(
            f"The sd of {listing(names)} is over {WIDEST_TAIL:.0e} times the distance of a typical row from the "
            "median, which is too far apart to compute with. Drop any code for 'missing', or take a logarithm."
        )


class _Pilot(NamedTuple):
    spec: Specification
    rows: Source
    scales: ModelScales

    def log_joint(self, model: Model | None = None) -> LogJoint:
        """`model` is the pilot's, if that has been built."""
        moments = self.scales.moments
        model = model or build_model(self.spec, self.rows, self.scales, moments.device)
        return LogJoint.of(moved(model, moments.device), self.rows, moments, dtype=row_dtype(self.spec.dtype))


class _Evidence(NamedTuple):
    """What the rows that inform a fit say of the scales."""

    moments: Moments
    spreads: Tensor
    distance: Callable[[Tensor], Tensor]  # of the linear predictor at some X from the centre of the intercept's prior

    @classmethod
    def of(cls, scales: DataScales, informed: Moments) -> Self:
        first, spreads = scales.spreads(scales.moments), scales.spreads(informed)
        return cls(
            informed, spreads.where(spreads > NO_SPREAD * first, first), lambda x: torch.zeros_like(scales.level)
        )

    @classmethod
    def at(cls, scales: DataScales, whole: ModelScales, mode: Optimum) -> Self:
        """With the rows weighted by their information, which is the likelihood's Hessian at the mode."""
        likelihood, predictor = mode.log_joint.likelihood, scales.predictor
        size, design = len(likelihood.basis), likelihood.design
        blocks = likelihood.blocks_of(mode.last.expansion.hessian.core[:size, :size])
        own = blocks[predictor.position, :, predictor.position]
        if predictor.is_class:  # half the sum over all the classes, of which the baseline's is the sum of all blocks
            own = (blocks.diagonal(dim1=0, dim2=2).sum(-1) + blocks.sum((0, 2))) / 2
        if not (own.isfinite().all() and own.any()):
            return cls.of(scales, scales.focus)
        root = psd_root(own) @ design.reconstruction
        informed = Moments.of_root(pad(root, (0, 1)), pad(design.centre, (0, 1)))
        evidence = cls.of(scales, informed.of_columns(list(predictor.columns)))
        return evidence._replace(distance=partial(_distance, scales, whole, mode)) if scales.has_constant else evidence

    def applied_to(self, scales: DataScales) -> DataScales:
        return scales.focused(self.moments, self.spreads, MARGIN * self.distance(self.moments.mean[:-1]))

    def past_tails(self, typical: Tensor) -> Self:
        """With the typical rows' spread where a tail still rules, which each round would only cut by some √rows / 2."""
        sds = self.moments.sds(centred=True)[:-1]
        is_tail = (typical > 0) & (sds > TAIL * typical)
        return self._replace(spreads=torch.where(is_tail, self.spreads * typical / sds, self.spreads))


def _focused(scales: DataScales, evidence: _Evidence) -> DataScales:
    """New scales, or the very same if they do no harm.

    A spread counts under a written prior too: a far row moves the columns' means, at which the intercept is held.
    """
    present = scales.spreads(scales.moments)
    if scales.informed_spreads is not None:
        present = present.minimum(scales.informed_spreads)
    if not (present > NARROWER * evidence.spreads).any() and not evidence.distance(scales.centre) > scales.level_sd:
        return scales
    return evidence.applied_to(scales)


def _distance(scales: DataScales, whole: ModelScales, mode: Optimum, x: Tensor) -> Tensor:
    """At X = x: of the intercept from its prior's centre, or of the farthest cutpoint or pair of classes."""
    model, predictor = mode.log_joint.model, scales.predictor
    sites = model.layout.sites(mode.estimate.loc)
    etas = model.linear_predictors(sites, model.layout.row_of(predictor, x)[None])
    deviations = torch.cat([eta - each.level for eta, each in zip(etas, whole.of_predictors, strict=True)])
    if predictor.is_class:
        return deviations.max().clamp(min=0) - deviations.min().clamp(max=0)
    if (cutpoints := model.layout.cutpoints) is not None:
        return ((cutpoints.density.relative(sites) - deviations).abs() * (cutpoints.density.weights > 0)).max()
    return deviations[predictor.position].abs()


def _rounds(pilot: _Pilot, start: Start, typical: Tensor) -> Iterator[Optimum]:
    """Modes under ever wider priors. Information falls off exponentially in a tail, so each must be exact."""
    log_joint, estimate = start.log_joint, start.estimate
    last = [each.spreads(each.moments) for each in _under_links(pilot.scales)]
    for _ in range(MOST_ROUNDS):
        mode = maximize(log_joint, estimate, Goal(Delta, EXACT), PILOT_BUDGET)
        yield mode
        evidence = {each: _Evidence.at(each, pilot.scales, mode) for each in _under_links(pilot.scales)}
        wider = {
            each: own.past_tails(each.predictor.take(typical)).applied_to(each)
            for (each, own), spreads in zip(evidence.items(), last, strict=True)
            if (spreads > NARROWER * own.spreads).any() or _focused(each, own) is not each
        }
        if not wider:
            return
        last = [own.spreads for own in evidence.values()]
        sites = log_joint.model.layout.sites(mode.estimate.loc)
        pilot = pilot._replace(scales=_with(pilot.scales, wider))
        log_joint = pilot.log_joint()
        estimate = cold_start(log_joint)._replace(loc=log_joint.model.layout.point(sites))


def _settled(scales: DataScales, whole: ModelScales, modes: list[Optimum]) -> DataScales:
    """The scales that the rounds call for."""
    evidence = [_Evidence.at(scales, whole, mode) for mode in modes]
    if evidence[-1].moments.count < SEPARATED:  # stop at the first prior under which the classes are sharply apart
        needed = list(takewhile(lambda each: each.moments.count > SHARP * scales.moments.count, evidence))
        return _focused(scales, needed[-1]) if needed else scales
    if len(modes) < MOST_ROUNDS:
        return _focused(scales, evidence[-1])

    is_falling = evidence[-2].spreads > NARROWER * evidence[-1].spreads
    layout = modes[-1].log_joint.model.layout
    sites, columns = layout.sites(modes[-1].estimate.loc), Columns.of(scales)
    coefs = [sites[scales.predictor.site("coef")]]
    if scales.predictor.is_class:
        by_class = [0 * coefs[0], *(sites[term.site] for term in layout.coefficients)]
        coefs = [first - second for first, second in combinations(by_class, 2)]
    ample = AMPLE * torch.stack(list(map(columns.sizes, coefs))).amax(0)
    spreads = torch.where(is_falling, DEFAULT_WIDTH / ample, evidence[-1].spreads)
    return _focused(scales, evidence[-1]._replace(spreads=spreads))
