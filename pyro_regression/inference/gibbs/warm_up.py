"""Tune the kernel in growing windows, with the chains pooled, until they mix within one.

After each window the surrogate is fitted to where the chains are, and the proposals to their θ. The mix of the two
kinds of transition is at last the one under which the slowest parameter moves most for the work.
"""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.gibbs.conditional import Conditional, is_wide
from pyro_regression.inference.gibbs.costs import Costs
from pyro_regression.inference.gibbs.kernel import MOST_HMC_STEPS, Kernel, Part, State, of_b
from pyro_regression.inference.gibbs.picked import has_like_columns
from pyro_regression.inference.gibbs.proposals import WALK_ACCEPTANCE, Cloud, Walk, covariance_root
from pyro_regression.inference.gibbs.scales import GivenScales
from pyro_regression.inference.gibbs.surrogate import LEAST_INFORMATION, Surrogate
from pyro_regression.inference.gibbs.sweep import Sweep
from pyro_regression.inference.gibbs.target import Point, Rest, Target
from pyro_regression.inference.mcmc.chains import Tick, without_stuck_chains
from pyro_regression.inference.mcmc.diagnostics import plain_r_hat
from pyro_regression.inference.mcmc.hmc import TURN
from pyro_regression.randomness import randn

WINDOWS, FEWEST_WINDOWS = (6, 8, 12, 18, 28, 42, 64, 96, 144), 3  # in transitions
FEWEST_OF_A_KIND = 2  # of transition in a window, so that both can be measured
MIXED = 1.5  # the R-hat of θ within a window that is a few autocorrelation times long
FEW_CHAINS = 3  # that the standard errors are taken from

# Acceptances. Below LOW, the pieces of a sweep and HMC's steps are doubled, and above HIGH they are halved.
STUCK, LOW, HIGH_FOR_PIECES, HIGH_FOR_STEPS = 0.3, 0.55, 0.8, 0.9

# Of the transitions by entries to the joint ones, to choose from. Under a horseshoe a window is too short to show what
# each is needed for: jumps of the local scales and, on wide data, freeing a chain whose sigma has become tiny.
WORK_RATIOS, FOR_A_HORSESHOE, FOR_A_WIDE_HORSESHOE = (4, 1, 0.25), (8, 1.5), (2,)
MOST_SWEEPS = 64


class Window(NamedTuple):
    state: State
    thetas: Tensor  # (chain, transition, θ)
    acceptance: dict[str, float]
    mobility: dict[bool, Tensor]  # 1 − each parameter's autocorrelation, by whether the transition is joint


def warm_up(
    prior: LogPrior, rest: Rest, start: Point, generator: torch.Generator, tick: Tick
) -> tuple[Kernel, State, int]:
    """Also returns the number of transitions."""
    target, point = _fitted_target(prior, GivenScales.of(prior), rest, start)
    if prior.has_flat_part:
        scales = target.prior.orthogonalised(target.surrogate.design)
        target, point = _fitted_target(prior, scales, rest, start._replace(b=scales.entries(target.prior.b(start.b))))
    kernel = _first_kernel(target, point)
    directions = {part: randn(len(point.b), len(own), generator=generator) for part, own in kernel.places.items()}
    state, transitions = State(point, directions), 0

    for count, length in enumerate(WINDOWS, 1):
        kernel, window = _run_window(kernel, state, length, generator, tick)
        transitions += length

        has_mixed = plain_r_hat(window.thetas) < MIXED and window.acceptance["b"] > STUCK
        is_last = count == len(WINDOWS) or (count >= FEWEST_WINDOWS and has_mixed)
        target, point = _fitted_target(prior, target.prior, target.rest, window.state.point)
        kernel, state = _tuned(kernel, target, window, is_last), window.state._replace(point=point)
        kernel = replace(kernel, sweeps=_best_sweeps(kernel, window))
        if is_last:
            break
    if "swap" in kernel.picked and not has_like_columns(target, state.point, generator):
        kernel = replace(kernel, picked=tuple(move for move in kernel.picked if move != "swap"))
    return kernel, state, transitions


def _fitted_target(prior: LogPrior, scales: GivenScales, rest: Rest, point: Point) -> tuple[Target, Point]:
    b, local, theta, effects, _ = (x.clone() for x in point)
    with torch.enable_grad():
        rest, curvature = rest.about(scales.b(b), theta, effects)
    target = Target(scales, rest, Surrogate.of(curvature, prior, scales, theta.mean(0)))
    return target, target.point(b, local, theta, effects)


def _first_kernel(target: Target, point: Point) -> Kernel:
    theta, learned = point.theta, target.prior.learned
    parts: dict[Part, list[int]] = {
        "scales": list(learned),
        "others": [at for at in range(theta.shape[1]) if at not in learned],
    }
    if target.surrogate.width is not None:
        parts["stretch"] = parts["scales"]
    places = {part: torch.tensor(own, device=theta.device) for part, own in parts.items() if own}
    return Kernel(
        target=target,
        sweeps=1,
        sweep=Sweep.of(target.surrogate, 1),
        picked=_picked_moves(target),
        places=places,
        walks={part: Walk(covariance_root(theta[:, own])) for part, own in places.items()},
        effects_angle=TURN / 2,
        num_steps=0,
        leaps="others" in places and is_wide(target.surrogate) and target.surrogate.model.layout.has_horseshoe,
        cloud=Cloud.of(theta) if places else None,
        sds=_standard_errors(target, point),
    )


def _picked_moves(target: Target) -> tuple[str, ...]:
    prior = target.prior
    is_unbounded = prior.has_heavy_tails & ~prior.slab_precisions.any(0)
    is_of_use = {
        "swap": prior.has_heavy_tails.sum() > 1,
        "rescale": target.surrogate.model.family.can_saturate and is_unbounded.any(),
    }
    return tuple(move for move in is_of_use if is_of_use[move])


def _run_window(
    kernel: Kernel, state: State, length: int, generator: torch.Generator, tick: Tick
) -> tuple[Kernel, Window]:
    thetas, acceptances, crossings = [], defaultdict(list), defaultdict(list)
    is_high, moves = _is_high(state.point), torch.zeros_like(state.point.log_rest)
    for count in range(length):
        is_joint = count % 2 == 0 if count < 2 * FEWEST_OF_A_KIND else kernel.is_joint(count)
        state, acceptance = (kernel.jointly if is_joint else kernel.by_entries)(state, generator)
        tick(1)
        moves += of_b(acceptance)
        rates = {move: float(each.double().mean()) for move, each in acceptance.items()}
        kernel = _with_step_sizes(kernel, rates)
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
    position = point.position
    return position > position.median(0).values


def _with_step_sizes(kernel: Kernel, rates: dict[str, float]) -> Kernel:
    walks = {part: walk.adapted(rates.get(part, WALK_ACCEPTANCE)) for part, walk in kernel.walks.items()}
    angle = kernel.effects_angle * math.exp(rates.get("effects", WALK_ACCEPTANCE) - WALK_ACCEPTANCE)
    return replace(kernel, walks=walks, effects_angle=min(angle, TURN))


def _tuned(kernel: Kernel, target: Target, window: Window, is_last: bool) -> Kernel:
    """The last window lets nothing be halved, since no other would show what that had cost."""
    thetas = window.thetas[:, window.thetas.shape[1] // 4 :].flatten(0, 1)
    pieces = _resized(len(kernel.sweep.pieces), window.acceptance["sweep"], 1 if is_last else HIGH_FOR_PIECES)
    return replace(
        kernel,
        target=target,
        sweep=Sweep.of(target.surrogate, pieces),
        walks={part: walk.fitted(thetas[:, kernel.places[part]]) for part, walk in kernel.walks.items()},
        num_steps=min(
            _resized(kernel.num_steps, window.acceptance["b"], 1 if is_last else HIGH_FOR_STEPS), MOST_HMC_STEPS
        ),
        cloud=kernel.cloud and Cloud.of(thetas),
        sds=_standard_errors(target, window.state.point),
    )


def _standard_errors(target: Target, point: Point) -> Tensor:
    information = Conditional.of(target, point.local[:FEW_CHAINS], point.theta[:FEW_CHAINS]).information()
    return information.nanmean(0).nan_to_num(0).clamp(min=LEAST_INFORMATION).rsqrt()


def _resized(count: int, acceptance: float, high: float) -> int:
    if acceptance < LOW:
        return max(2 * count, 1)
    return count // 2 if acceptance > high else count


def _best_sweeps(kernel: Kernel, window: Window) -> int:
    costs = Costs.of(kernel, len(window.thetas))

    def speed(sweeps: int) -> float:
        mobility = (window.mobility[True] + sweeps * window.mobility[False]) / (sweeps + 1)
        return float(mobility.min()) / costs.mean(sweeps)

    surrogate = kernel.target.surrogate
    ratios: tuple[float, ...] = WORK_RATIOS
    if surrogate.model.layout.has_horseshoe:
        ratios = FOR_A_WIDE_HORSESHOE if is_wide(surrogate) else FOR_A_HORSESHOE
    return max((min(int(ratio * costs.jointly / costs.by_entries), MOST_SWEEPS) for ratio in ratios), key=speed)
