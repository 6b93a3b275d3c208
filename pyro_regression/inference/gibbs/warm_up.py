"""Tune the kernel in growing windows, with the chains pooled, until they mix within one.

After each window the surrogate is fitted to where the chains are, and `tuning` fits the kernel to what they did.
"""

import math
from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.gibbs.kernel import Kernel, State, acceptance_of_b
from pyro_regression.inference.gibbs.scales import GivenScales
from pyro_regression.inference.gibbs.surrogate import Surrogate
from pyro_regression.inference.gibbs.target import Point, Rest, Target
from pyro_regression.inference.gibbs.tuning import Window, first_kernel, tuned, with_step_sizes, without_idle_swaps
from pyro_regression.inference.mcmc.chains import Tick, without_stuck_chains
from pyro_regression.inference.mcmc.diagnostics import plain_r_hat
from pyro_regression.randomness import randn

WINDOWS, FEWEST_WINDOWS = (6, 8, 12, 18, 28, 42, 64, 96, 144), 3  # in transitions
FEWEST_OF_A_KIND = 2  # of transition in a window, so that both can be measured
MIXED = 1.5  # the R-hat of θ within a window that is a few autocorrelation times long
STUCK = 0.3  # the joint move's acceptance, up to which the chains do not count as mixed


def warm_up(
    prior: LogPrior, rest: Rest, start: Point, generator: torch.Generator, tick: Tick
) -> tuple[Kernel, State, int]:
    """Also returns the number of transitions."""
    target, point = _fitted_target(prior, GivenScales.of(prior), rest, start)
    if prior.has_flat_part:
        scales = target.prior.orthogonalised(target.surrogate.design)
        target, point = _fitted_target(prior, scales, rest, start._replace(b=scales.entries(target.prior.b(start.b))))
    kernel = first_kernel(target, point)
    directions = {
        part: randn(len(point.b), len(walk.places), generator=generator) for part, walk in kernel.walks.items()
    }
    state = State(point, directions)

    for count, length in enumerate(WINDOWS, 1):
        kernel, window = _run_window(kernel, state, length, generator, tick)
        has_mixed = plain_r_hat(window.thetas) < MIXED and window.acceptance["b"] > STUCK
        is_last = count == len(WINDOWS) or (count >= FEWEST_WINDOWS and has_mixed)

        target, point = _fitted_target(prior, target.prior, target.rest, window.state.point)
        kernel = tuned(kernel, target, window, is_last)
        state = window.state._replace(point=point)
        if is_last:
            break
    return without_idle_swaps(kernel, state.point, generator), state, sum(WINDOWS[:count])


def _fitted_target(prior: LogPrior, scales: GivenScales, rest: Rest, point: Point) -> tuple[Target, Point]:
    b, local, theta, effects, _ = point.cloned()
    with torch.enable_grad():
        rest, curvature = rest.about(scales.b(b), theta, effects)
    target = Target(scales, rest, Surrogate.of(curvature, prior, scales, theta.mean(0)))
    return target, target.point(b, local, theta, effects)


def _run_window(
    kernel: Kernel, state: State, length: int, generator: torch.Generator, tick: Tick
) -> tuple[Kernel, Window]:
    thetas, acceptances, crossings = [], defaultdict(list), defaultdict(list)
    is_high = _is_high(state.point)
    moves = torch.zeros_like(state.point.log_rest)
    for count in range(length):
        is_joint = count % 2 == 0 if count < 2 * FEWEST_OF_A_KIND else kernel.is_joint(count)
        state, acceptance = (kernel.jointly if is_joint else kernel.by_entries)(state, generator)
        tick(1)
        moves += acceptance_of_b(acceptance)
        rates = {move: float(each.double().mean()) for move, each in acceptance.items()}
        kernel = with_step_sizes(kernel, rates)
        for move, rate in rates.items():
            acceptances[move].append(rate)
        thetas.append(state.point.theta)
        was_high, is_high = is_high, _is_high(state.point)
        crossings[is_joint].append((was_high != is_high).double().mean(0))

    # Two Normals of the correlation cos(π r) lie on opposite sides of their medians with the probability r.
    mobility = {is_joint: 1 - (math.pi * torch.stack(each).mean(0)).cos() for is_joint, each in crossings.items()}
    means = {move: fmean(rates) for move, rates in acceptances.items()}
    sources = without_stuck_chains(moves / length)
    point = Point._make(x[sources] for x in state.point)
    return kernel, Window(state._replace(point=point), torch.stack(thetas, dim=1), means, mobility)


def _is_high(point: Point) -> Tensor:
    """Whether each chain has each parameter above the chains' median."""
    position = point.position
    return position > position.median(0).values
