"""Climb a smooth function of a few variables by BFGS (Nocedal and Wright 2006), with backtracking."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from pyro_regression.linalg.dense import eye

SETTLED = 1e-4  # the squared length of a step at which to stop: a hundredth of a posterior sd
LONGEST_STEP = 1.0  # in any entry of θ
SHORT = 0.1  # a rise, as the first gradient predicts it
BACKTRACK = 3  # a step that fails is cut by this factor

T = TypeVar("T")


class Probe(NamedTuple, Generic[T]):
    """The function at one place."""

    state: T  # whatever the next probe starts from
    value: float
    gradient: Tensor


class Search(NamedTuple, Generic[T]):
    probe: Callable[[T, Tensor], Probe[T]]  # at a state's place plus a move
    is_spent: Callable[[], bool]
    value_noise: float  # a fall that the probes' own tolerance can account for
    settled: float = SETTLED


class Summit(NamedTuple, Generic[T]):
    at: Probe[T]
    inverse: Tensor  # of the negated Hessian, as far as the steps have shown it
    converged: bool


def climb(search: Search[T], here: Probe[T], inverse: Tensor) -> Summit[T]:
    while math.isfinite(here.value) and not search.is_spent():
        move = inverse @ here.gradient
        if here.gradient @ move < search.settled:
            return Summit(here, inverse, True)
        move *= (LONGEST_STEP / move.abs().max()).clamp(max=1)
        there = search.probe(here.state, move)
        while not _has_risen(here, there, move, search.value_noise) and not search.is_spent():
            move /= BACKTRACK
            there = search.probe(here.state, move)
        inverse = _updated(inverse, move, here.gradient - there.gradient)
        here = there
    return Summit(here, inverse, False)


def _has_risen(here: Probe[T], there: Probe[T], move: Tensor, value_noise: float) -> bool:
    """Over a short step the gradients tell that too, and with less noise (Hager and Zhang 2005)."""
    if there.value >= here.value - value_noise:
        return True
    is_short = math.isfinite(there.value) and here.gradient @ move < SHORT
    return bool(is_short and (here.gradient + there.gradient) @ move > 0)


def _updated(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """Where the function is not concave along `move`, take longer steps instead."""
    curvature = move @ change
    if not curvature > 0:
        return 2 * inverse
    projection = eye(len(move), move) - torch.outer(move, change) / curvature
    return projection @ inverse @ projection.T + torch.outer(move, move) / curvature
