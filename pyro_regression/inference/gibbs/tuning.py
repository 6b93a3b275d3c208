"""Choose the kernel's moves, and fit their settings to what a window of the warm-up has shown.

The mix of the two kinds of transition is the one under which the slowest parameter moves most for the work.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.conditional import Conditional
from pyro_regression.inference.gibbs.costs import Costs
from pyro_regression.inference.gibbs.kernel import MOST_HMC_STEPS, Kernel, Part, PickedMove, State
from pyro_regression.inference.gibbs.picked import has_like_columns, rescaled, swapped
from pyro_regression.inference.gibbs.proposals import WALK_ACCEPTANCE, Cloud, Walk
from pyro_regression.inference.gibbs.surrogate import LEAST_INFORMATION
from pyro_regression.inference.gibbs.sweep import Sweep
from pyro_regression.inference.gibbs.target import Point, Target
from pyro_regression.inference.mcmc.hmc import TURN

FEW_CHAINS = 3  # that the standard errors are taken from
UNSETTLED = 1 / 4  # the first part of a window, which the proposals are not fitted to

# Acceptances. Below LOW, the pieces of a sweep and HMC's steps are doubled, and above HIGH they are halved.
LOW, HIGH_FOR_PIECES, HIGH_FOR_STEPS = 0.55, 0.8, 0.9

# Of the transitions by entries to the joint ones, to choose from. Under a horseshoe a window is too short to show what
# each is needed for: jumps of the local scales and, on wide data, freeing a chain whose sigma has become tiny.
WORK_RATIOS, FOR_A_HORSESHOE, FOR_A_WIDE_HORSESHOE = (4, 1, 0.25), (8, 1.5), (2,)
MOST_SWEEPS = 64


class Window(NamedTuple):
    state: State  # at its end
    thetas: Tensor  # (chain, transition, θ)
    acceptance: dict[str, float]
    mobility: dict[bool, Tensor]  # 1 − each parameter's autocorrelation, by whether the transition is joint


def first_kernel(target: Target, point: Point) -> Kernel:
    walks = _first_walks(target, point.theta)
    return Kernel(
        target=target,
        sweeps=1,
        sweep=Sweep.of(target.surrogate, 1),
        picked=_picked_moves(target),
        walks=walks,
        effects_angle=TURN / 2,
        num_steps=0,
        leaps="others" in walks and target.surrogate.is_wide and target.surrogate.model.layout.has_horseshoe,
        cloud=Cloud.of(point.theta) if walks else None,
        sds=_standard_errors(target, point),
    )


def with_step_sizes(kernel: Kernel, rates: dict[str, float]) -> Kernel:
    """After one transition, whose moves were accepted at these rates."""
    walks = {part: walk.adapted(rates.get(part, WALK_ACCEPTANCE)) for part, walk in kernel.walks.items()}
    angle = kernel.effects_angle * math.exp(rates.get("effects", WALK_ACCEPTANCE) - WALK_ACCEPTANCE)
    return replace(kernel, walks=walks, effects_angle=min(angle, TURN))


def tuned(kernel: Kernel, target: Target, window: Window, is_last: bool) -> Kernel:
    """The last window lets nothing be halved, since no other would show what that had cost."""
    thetas = window.thetas[:, int(UNSETTLED * window.thetas.shape[1]) :].flatten(0, 1)
    pieces = _resized(len(kernel.sweep.pieces), window.acceptance["sweep"], 1 if is_last else HIGH_FOR_PIECES)
    num_steps = _resized(kernel.num_steps, window.acceptance["b"], 1 if is_last else HIGH_FOR_STEPS)
    kernel = replace(
        kernel,
        target=target,
        sweep=Sweep.of(target.surrogate, pieces),
        walks={part: walk.fitted(thetas) for part, walk in kernel.walks.items()},
        num_steps=min(num_steps, MOST_HMC_STEPS),
        cloud=kernel.cloud and Cloud.of(thetas),
        sds=_standard_errors(target, window.state.point),
    )
    return replace(kernel, sweeps=_best_sweeps(kernel, window))


def without_idle_swaps(kernel: Kernel, point: Point, generator: torch.Generator) -> Kernel:
    if swapped not in kernel.picked or has_like_columns(kernel.target, point, generator):
        return kernel
    return replace(kernel, picked=tuple(move for move in kernel.picked if move is not swapped))


def _first_walks(target: Target, theta: Tensor) -> dict[Part, Walk]:
    scales = list(target.prior.learned)
    parts: dict[Part, list[int]] = {
        "scales": scales,
        "others": [at for at in range(theta.shape[1]) if at not in scales],
    }
    if target.surrogate.width is not None:
        parts["stretch"] = scales
    return {part: Walk.of(torch.tensor(own, device=theta.device), theta) for part, own in parts.items() if own}


def _picked_moves(target: Target) -> tuple[PickedMove, ...]:
    prior = target.prior
    is_unbounded = prior.has_heavy_tails & ~prior.slab_precisions.any(0)
    moves: list[PickedMove] = []
    if prior.has_heavy_tails.sum() > 1:
        moves.append(swapped)
    if target.surrogate.model.family.can_saturate and is_unbounded.any():
        moves.append(rescaled)
    return tuple(moves)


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
        ratios = FOR_A_WIDE_HORSESHOE if surrogate.is_wide else FOR_A_HORSESHOE
    return max((min(int(ratio * costs.jointly / costs.by_entries), MOST_SWEEPS) for ratio in ratios), key=speed)
