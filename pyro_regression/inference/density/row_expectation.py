"""Each row's mean log likelihood, where its linear predictors are jointly Normal."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyro_regression.data import Block
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, LOWEST_ORDER, cubature, joint_expectation
from pyro_regression.model import Model, Sites

MOST_NODES = 64  # for one row
CLIFF = 100.0  # a fall in one row's log density
# A linear predictor whose exponential can still be squared; and a parameter's, whose derivatives hold higher powers.
OVERFLOW, PARAMETER_OVERFLOW = 300.0, 100.0

LogProb = Callable[[list[Tensor]], Tensor]


def row_rule(orders: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    return cubature(orders, MOST_NODES, device)


def expected_log_probs(
    model: Model, block: Block, sites: Sites, moments: tuple[list[Tensor], Tensor], orders: tuple[int, ...]
) -> Tensor:
    """`moments` are each predictor's means (…, row), and the rows' covariances."""
    assert block.y is not None
    means, covariance = moments
    if len(means) == 1:
        eta, parameters = model.arguments(means, sites, block.conditions)
        if (exact := model.family.expected_log_prob(block.y, eta, covariance[0, 0], **parameters)) is not None:
            return exact

    def log_prob(etas: list[Tensor]) -> Tensor:
        return model.distribution(etas, sites, block.conditions).log_prob(block.y)

    if max(orders) == LOWEST_ORDER and len(means) > 1:
        eta, parameters = model.arguments(means, sites, block.conditions)
        if (curvature := model.family.curvature(eta)) is not None:  # Taylor's term is then as exact as the nodes
            identity = eye(len(means), eta)
            half = covariance * (torch.ones_like(identity).tril() - identity / 2)[..., None]
            spread = (curvature * half[:, :, None]).sum((0, 1))
            return model.family.distribution(eta, **parameters).log_prob(block.y) - spread

    has_exponential_tails = model.family.link != "identity" or len(means) > 1
    is_softened = has_exponential_tails and max(orders) == HIGHEST_ORDER
    f = _softened(log_prob, means, model.family.link) if is_softened else log_prob
    return joint_expectation(f, means, covariance, row_rule(orders, covariance.device))


def _softened(log_prob: LogProb, means: list[Tensor], link: str) -> LogProb:
    """A far row's eta can have an sd of hundreds. One node ten sds out, where no draw will ever be, would then
    outweigh all the rows through an exponential tail. So a fall beyond `CLIFF` counts only by its logarithm.
    """

    def bounded(etas: list[Tensor]) -> Tensor:
        main, *others = etas
        main = main if link == "identity" else main.clamp(-OVERFLOW, OVERFLOW)
        return log_prob([main, *(each.clamp(-PARAMETER_OVERFLOW, PARAMETER_OVERFLOW) for each in others)])

    edge = bounded([mean.detach() for mean in means]).detach() - CLIFF

    def softened(etas: list[Tensor]) -> Tensor:
        value = bounded(etas)
        return torch.where(value > edge, value, edge - CLIFF * ((edge - value).clamp(min=0) / CLIFF).log1p())

    return softened
