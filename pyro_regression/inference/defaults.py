"""Build a model whose default priors leave alone what the data show.

A column's mean and sd may belong to a long tail in which the rows say nothing: a logistic model learns nothing from
doses that all work, nor a Student-t model from an age coded 999. A prior scaled to those would flatten the effect. So
the centre and the spreads are taken again among the rows that do inform the fit:

- under a link, with each row weighted by its information at a pilot MAP;
- under the identity link with heavy tails, from the bulk of the rows.

That replaces the first ones only where a spread halves, or the pilot lies over one sd out in the intercept's prior. A
prior is never narrowed.

The pilot is repeated under the new priors until the spreads settle. Under separation they have nothing to settle at,
and the prior is made only as wide as it takes to fit the separated rows well: whether that is all the rows, or those
off one tied value, as with a count that is mostly zero.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress, takewhile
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
from pyro_regression.inference.identifiability import has_flat_prior
from pyro_regression.inference.vi.ascent import EXACT, Budget, Optimum, maximize
from pyro_regression.inference.vi.optimum import Start, first_start
from pyro_regression.inference.vi.start import cold_start
from pyro_regression.inference.vi.step import Goal
from pyro_regression.linalg.dense import psd_root
from pyro_regression.model import DataScales, Model, Specification, build_model
from pyro_regression.model.columns import Columns
from pyro_regression.model.group_prior import with_group_effects
from pyro_regression.model.scales import DEFAULT_WIDTH
from pyro_regression.priors import Flat, Prior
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
MARGIN = 1.25  # the intercept's sd, in distances of the pilot from its centre, so that the next round is content
NO_SPREAD = 1e-12  # an informed spread this small, relative to the first, is that of rows that were left out or sampled


class Built(NamedTuple):
    model: Model
    start: Start | None = None  # the pilot, if it was on this very model but for any group effects


def default_model(spec: Specification, rows: Source, moments: Moments, device: torch.device) -> Built:
    """The model lives on `device`."""
    ungrouped = rows.without_groups()
    scales = DataScales.of(spec, ungrouped, moments)
    model, start = _without_groups(spec, ungrouped, scales, device)
    return Built(with_group_effects(model, spec.group_prior, rows, scales.y_sd), start)


def _without_groups(spec: Specification, rows: Source, scales: DataScales, device: torch.device) -> Built:
    moments = scales.moments
    if spec.family.least_squares or scales.default_is_learned or not _has_defaults(spec, scales):
        return Built(build_model(spec, rows, scales, device))
    rows = rows.counted()
    if spec.family.link == "identity":
        if not spec.family.log_concave and (found := bulks(rows, moments)):
            _check_tails(rows, moments, _typical_deviations(rows, moments.device))
            scales = _focused(scales, _Evidence.of(scales, found[-1].moments))
        return Built(build_model(spec, rows, scales, device))

    model = build_model(spec, rows, scales, device)
    has_mode = not has_flat_prior(model) and not model.coefficients.hyperparameters
    if has_mode:
        pilot = _Pilot(spec, rows, scales)
        start = first_start(pilot.log_joint(model), PILOT_BUDGET)
    else:
        all_defaults = replace(spec, prior=None, intercept_prior=None)
        # A smooth's learned scale would leave the pilot no mode.
        plain = replace(rows, table=replace(rows.table, smooths={})) if isinstance(rows, Rows) else rows
        pilot = _Pilot(all_defaults, plain, DataScales.of(all_defaults, plain, moments))
        start = first_start(pilot.log_joint(), PILOT_BUDGET)
    if _focused(scales, _Evidence.at(scales, start.mode)) is scales:
        return Built(model, start if has_mode else None)

    typical = _typical_deviations(rows, moments.device)
    _check_tails(rows, moments, typical)
    scales = _settled(scales, list(_rounds(pilot, start, typical)))
    return Built(build_model(spec, rows, scales, device))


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
    scales: DataScales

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
    def at(cls, scales: DataScales, mode: Optimum) -> Self:
        """With the rows weighted by their information, which is the likelihood's Hessian at the mode."""
        model, design = mode.log_joint.model, mode.log_joint.likelihood.design
        size = len(design.reconstruction)
        core = mode.last.expansion.hessian.core[:size, :size]
        if not (core.isfinite().all() and core.any()):
            return cls.of(scales, scales.focus)
        root = psd_root(core) @ design.reconstruction
        evidence = cls.of(scales, Moments.of_root(pad(root, (0, 1)), pad(design.centre, (0, 1))))
        if not scales.has_constant:
            return evidence
        sites = model.layout.sites(mode.estimate.loc)
        return evidence._replace(distance=lambda x: (model.linear_predictor(sites, x[None])[0] - scales.level).abs())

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


def _rounds(pilot: _Pilot, start: Start, typical: Tensor) -> Iterator[Optimum]:
    """Modes under ever wider priors. Information falls off exponentially in a tail, so each must be exact."""
    log_joint, estimate = start.log_joint, start.estimate
    last = pilot.scales.spreads(pilot.scales.moments)
    for _ in range(MOST_ROUNDS):
        mode = maximize(log_joint, estimate, Goal(Delta, EXACT), PILOT_BUDGET)
        yield mode
        evidence = _Evidence.at(pilot.scales, mode)
        is_falling = (last > NARROWER * evidence.spreads).any()
        if not is_falling and _focused(pilot.scales, evidence) is pilot.scales:
            return
        last = evidence.spreads
        sites = log_joint.model.layout.sites(mode.estimate.loc)
        pilot = pilot._replace(scales=evidence.past_tails(typical).applied_to(pilot.scales))
        log_joint = pilot.log_joint()
        estimate = cold_start(log_joint)._replace(loc=log_joint.model.layout.point(sites))


def _settled(scales: DataScales, modes: list[Optimum]) -> DataScales:
    """The scales that the rounds call for."""
    evidence = [_Evidence.at(scales, mode) for mode in modes]
    if evidence[-1].moments.count < SEPARATED:  # stop at the first prior under which the classes are sharply apart
        needed = list(takewhile(lambda each: each.moments.count > SHARP * scales.moments.count, evidence))
        return _focused(scales, needed[-1]) if needed else scales
    if len(modes) < MOST_ROUNDS:
        return _focused(scales, evidence[-1])

    is_falling = evidence[-2].spreads > NARROWER * evidence[-1].spreads
    coef = modes[-1].log_joint.model.layout.sites(modes[-1].estimate.loc)["coef"]
    ample = AMPLE * Columns.of(scales).sizes(coef)
    spreads = torch.where(is_falling, DEFAULT_WIDTH / ample, evidence[-1].spreads)
    return _focused(scales, evidence[-1]._replace(spreads=spreads))


def _has_defaults(spec: Specification, scales: DataScales) -> bool:
    return _has_default_constant(spec, scales) or any(each.is_scaled_to_data for each in scales.assigned)


def _has_default_constant(spec: Specification, scales: DataScales) -> bool:
    prior = spec.intercept_prior
    if prior is None:
        return scales.has_constant and not isinstance(spec.prior, Flat)
    return isinstance(prior, Prior) and prior.scale is None and not isinstance(prior, Flat)
