"""Links between the mean response and the linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri


@dataclass(frozen=True)
class Link:
    function: Callable[[Tensor], Tensor]  # from the mean to the linear predictor
    inverse: Callable[[Tensor], Tensor]
    log_odds: Callable[[Tensor], Tensor] | None = None  # of the mean, where that is a probability


def _same(x: Tensor) -> Tensor:
    return x


def _probit_log_odds(eta: Tensor) -> Tensor:
    return log_ndtr(eta) - log_ndtr(-eta)


def _cloglog(p: Tensor) -> Tensor:
    return (-(-p).log1p()).log()


def _cloglog_inverse(eta: Tensor) -> Tensor:
    return -(-eta.exp()).expm1()


def _cloglog_log_odds(eta: Tensor) -> Tensor:
    # Below −40 the log odds equal eta in double precision; above 40 the probability is 1 many times over.
    inside = eta.clamp(-40, 40)
    return inside.exp() + _cloglog_inverse(inside).log() + (eta - inside)


LINKS = {
    "identity": Link(_same, _same),
    "log": Link(torch.log, torch.exp),
    "logit": Link(torch.logit, torch.sigmoid, _same),
    "probit": Link(ndtri, ndtr, _probit_log_odds),
    "cloglog": Link(_cloglog, _cloglog_inverse, _cloglog_log_odds),
}
