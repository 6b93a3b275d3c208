"""A path's problems on all the rows and on each fold, and its error on held-out rows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyro_regression.data import Moments, Rows
from pyro_regression.data.folds import Fold, are_a_partition
from pyro_regression.data.moments import augmented, augmented_gram, first_look
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS
from pyro_regression.guides import Scale
from pyro_regression.inference.path import Generalised, LeastSquares, Problem
from pyro_regression.priors import Prior

MOST_SHARED_FOLDS = 20  # each holds a Gram matrix


def problems(
    rows: Rows,
    folds: list[Fold],
    family: Family,
    kind: type[Prior],
    centred: bool,
    standardize: bool,
    device: torch.device,
) -> Iterator[Problem]:
    """First on all the rows, then on each fold's training rows."""
    parts = (rows if train is None else rows.take(train) for train in [None, *(train for train, _ in folds)])
    if not family.least_squares:
        for part in parts:
            yield Generalised(part.counted(), Moments.of(part, device), family, kind, centred, standardize)
        return
    shift, is_tall = first_look(rows.counted(), device)[0], not Scale.is_low_rank(len(rows.names), len(rows))
    if not is_tall:
        sums = (augmented(part.counted().block(device), shift) for part in parts)
    elif len(folds) <= MOST_SHARED_FOLDS and are_a_partition(folds, len(rows)):  # one pass then serves every fold
        grams = [augmented_gram(rows.take(test), shift) for _, test in folds]
        sums = (sum(gram for gram in grams if gram is not left_out) for left_out in [None, *grams])  # type: ignore[misc]
    else:
        sums = (augmented_gram(part, shift) for part in parts)
    for each in sums:
        yield LeastSquares(each, is_tall, shift, kind, centred, standardize)


def mean_deviance(rows: Rows, family: Family, sites: dict[str, Tensor]) -> Tensor:
    """For each row of `sites`. For Gaussian rows it is the mean squared error."""
    coef, total = sites["coef"], torch.zeros_like(sites["intercept"])
    for block in rows.blocks(coef.device, len(coef), sparse=True):
        assert block.y is not None
        eta = (block.X @ coef.T).add_(sites["intercept"]).T
        eta = eta if block.offset is None else eta.add_(block.offset)
        if family.least_squares:
            deviance = eta.sub_(block.y).square_()
        else:
            trials = {} if block.trials is None else {"trials": block.trials}
            best = LINKS[family.link].function(block.y / trials.get("trials", 1)).clamp(-40, 40)
            deviance = 2 * (
                family.distribution(best, **trials).log_prob(block.y)
                - family.distribution(eta, **trials).log_prob(block.y)
            )
        total += deviance.sum(1) if block.weights is None else deviance @ block.weights
    return total / rows.observations
