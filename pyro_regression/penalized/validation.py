"""A path's problems on all the rows and on each fold, and its error on held-out rows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyro_regression.data import Moments, Rows
from pyro_regression.data.folds import Fold, are_a_partition
from pyro_regression.data.moments import augmented, augmented_gram, first_look
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS
from pyro_regression.hardware import CPU
from pyro_regression.linalg.factors import is_low_rank
from pyro_regression.model import Sites
from pyro_regression.model.terms.coefficients import times
from pyro_regression.penalized.least_squares import LeastSquares
from pyro_regression.penalized.problems import Generalised, Objective, Problem
from pyro_regression.tensors import total

MOST_SHARED_FOLDS = 20  # each holds a Gram matrix
SATURATED = 40  # a linear predictor beyond which a probability is 0 or 1, and a rate 0, to double precision


def problems(objective: Objective, rows: Rows, folds: list[Fold], device: torch.device) -> Iterator[Problem]:
    """First on all the rows, then on each fold's training rows."""
    parts = (rows if train is None else rows.take(train) for train in [None, *(train for train, _ in folds)])
    if not objective.family.least_squares:
        return (Generalised.of(objective, part.counted(), Moments.of(part, device)) for part in parts)
    shift, _ = first_look(rows.counted(), CPU)  # only the passes are large enough for a GPU
    if is_low_rank(len(rows.names), len(rows)):
        return (LeastSquares.of_rows(objective, augmented(part.counted().block(CPU), shift), shift) for part in parts)
    if len(folds) <= MOST_SHARED_FOLDS and are_a_partition(folds, len(rows)):  # one pass then serves every fold
        of_folds = [augmented_gram(rows.take(test), shift.to(device)) for _, test in folds]
        grams = (total([gram for gram in of_folds if gram is not left_out]) for left_out in [None, *of_folds])
    else:
        grams = (augmented_gram(part, shift.to(device)) for part in parts)
    return (LeastSquares.of_gram(objective, gram.cpu(), shift) for gram in grams)


def mean_deviance(rows: Rows, family: Family, sites: Sites) -> Tensor:
    """For each row of `sites`. For Gaussian rows it is the mean squared error."""
    sums = torch.zeros_like(sites["intercept"])
    for block in rows.blocks(sums.device, len(sums), sparse=True):
        assert block.y is not None
        eta = times(block.X, sites["coef"]) + sites["intercept"][:, None]
        if block.offset is not None:
            eta += block.offset
        if family.least_squares:
            deviance = eta.sub_(block.y).square_()
        else:
            trials = block.conditions
            best = LINKS[family.link].function(block.y / trials.get("trials", 1)).clamp(-SATURATED, SATURATED)
            saturated, fitted = (family.distribution(each, **trials).log_prob(block.y) for each in (best, eta))
            deviance = 2 * (saturated - fitted)
        sums += deviance.sum(1) if block.weights is None else deviance @ block.weights
    return sums / rows.observations
