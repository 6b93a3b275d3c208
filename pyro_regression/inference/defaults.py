"""Build a model whose default priors leave alone what the data show.

A column's mean and sd may belong to a long tail in which the rows say nothing: a logistic model learns nothing from
doses that all work, nor a Student-t model from an age coded 999. A prior scaled to those would flatten the effect. So
the centre and the spreads are taken again among the rows that do inform the fit:

- under a link, with each row weighted by its information at a pilot MAP;
- under the identity link with heavy tails, from the bulk of the rows.

That replaces the first ones only where a spread halves, or the pilot lies over one sd out in the intercept's prior. A
prior is never narrowed. Under separation the informed spread is about 1.8 / slope, so the rounds end by themselves.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data import Moments, Source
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
from pyro_regression.priors import Flat, Prior
from pyro_regression.tensors import moved

NARROWER = 2.0  # times, that an informed spread must be to count. Short of it, shrinkage is under half a standard error
MOST_ROUNDS = 8
PILOT_BUDGET = Budget(100)
MARGIN = 1.25  # the intercept's sd, in distances of the pilot from its centre, so that the next round is content
NO_SPREAD = 1e-12  # an informed spread this small, relative to the first, is that of rows that were left out or sampled


class Built(NamedTuple):
    model: Model
    start: Start | None = None  # the pilot, if it was on this very model


def default_model(spec: Specification, rows: Source, moments: Moments, device: torch.device) -> Built:
    """The model lives on `device`."""
    scales = DataScales.of(spec, rows, moments)
    if spec.family.least_squares or scales.default_is_learned or not _has_defaults(spec, scales):
        return Built(build_model(spec, rows, scales, device))
    rows = rows.counted()
    if spec.family.link == "identity":
        for bulk in [] if spec.family.log_concave else bulks(rows, moments)[-1:]:
            scales = _focused(scales, bulk.moments, None) or scales
        return Built(build_model(spec, rows, scales, device))

    model = build_model(spec, rows, scales, device)
    is_own_pilot = not has_flat_prior(model) and not model.coefficients.hyperparameters  # or it may have no mode
    pilot_spec = spec if is_own_pilot else replace(spec, prior=None, intercept_prior=None)
    pilot_scales = scales if is_own_pilot else DataScales.of(pilot_spec, rows, moments)

    def log_joint_of(model: Model) -> LogJoint:
        return LogJoint.of(moved(model, moments.device), rows, moments, dtype=row_dtype(spec.dtype))

    pilot_model = model if is_own_pilot else build_model(pilot_spec, rows, pilot_scales, device)
    start = first_start(log_joint_of(pilot_model), PILOT_BUDGET)
    if _refocused(scales, start.mode) is None:
        return Built(model, start if is_own_pilot else None)

    log_joint, estimate = start.log_joint, start.estimate
    for _ in range(MOST_ROUNDS):
        # The rows' information falls off exponentially in a tail, so it takes an exact mode to see how far.
        pilot = maximize(log_joint, estimate, Goal(Delta, EXACT), PILOT_BUDGET)
        if (focused := _refocused(scales, pilot)) is None:
            break
        scales = focused
        pilot_scales = scales if is_own_pilot else _refocused(pilot_scales, pilot) or pilot_scales
        sites = log_joint.model.layout.sites(pilot.estimate.loc)
        log_joint = log_joint_of(build_model(pilot_spec, rows, pilot_scales, device))
        estimate = cold_start(log_joint)._replace(loc=log_joint.model.layout.point(sites))
    return Built(build_model(spec, rows, scales, device))


def _has_defaults(spec: Specification, scales: DataScales) -> bool:
    return _has_default_constant(spec, scales) or any(each.is_scaled_to_data for each in scales.assigned)


def _has_default_constant(spec: Specification, scales: DataScales) -> bool:
    prior = spec.intercept_prior
    if prior is None:
        return scales.has_constant and not isinstance(spec.prior, Flat)
    return isinstance(prior, Prior) and prior.scale is None and not isinstance(prior, Flat)


def _refocused(scales: DataScales, pilot: Optimum) -> DataScales | None:
    """With the rows weighted by their information, which is the likelihood's Hessian at the pilot."""
    if not pilot.last.expansion.is_finite():
        return None
    design = pilot.log_joint.likelihood.design
    size = len(design.reconstruction)
    root = psd_root(pilot.last.expansion.hessian.core[:size, :size]) @ design.reconstruction
    if not root[:, 0].any():
        return None
    informed = Moments.of_root(pad(root, (0, 1)), pad(design.centre, (0, 1)))
    return _focused(scales, informed, pilot)


def _focused(scales: DataScales, informed: Moments, pilot: Optimum | None) -> DataScales | None:
    """New scales, or None if the present ones do no harm."""
    first, spreads = scales.spreads(scales.moments), scales.spreads(informed)
    spreads = spreads.where(spreads > NO_SPREAD * first, first)
    present = first if scales.informed_spreads is None else first.minimum(scales.informed_spreads)
    # This counts under a written prior too: a far row moves the columns' means, at which the intercept is held.
    is_too_wide = bool((present > NARROWER * spreads).any())
    if not is_too_wide and not _distance(scales, pilot, scales.centre) > scales.level_sd:
        return None
    return scales.focused(informed, spreads, MARGIN * _distance(scales, pilot, informed.mean[:-1]))


def _distance(scales: DataScales, pilot: Optimum | None, x: Tensor) -> Tensor:
    """Of the pilot's linear predictor at X = x from the centre of the intercept's default prior."""
    if pilot is None or not scales.has_constant:
        return torch.zeros_like(scales.level)
    model = pilot.log_joint.model
    return (model.linear_predictor(model.layout.sites(pilot.estimate.loc), x[None])[0] - scales.level).abs()
