"""Ordinary stochastic SVI: Pyro's own loop and optimisers, on minibatches."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.data import Rows
from pyro_regression.guides import Guide
from pyro_regression.inference.collapsed.guided import with_effects
from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.outcome import Diagnostics, Outcome, guide_draws, in_chains
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.check import Reported, narrowing
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.model import Model, Sites
from pyro_regression.progress import Progress
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.tensors import moved
from pyro_regression.workspace import workspace

STEPS = 2000  # unless num_steps says otherwise
FARTHEST, WIDEST = 1.0, 2.0  # in posterior sds: a converged guide's means from the optimum, and its sds
MONTE_CARLO_MARGIN = 4  # standard errors by which the mean of its draws may lie further off
FEWEST_FOR_SDS = 100  # draws

UNCHECKED = "These data are too large to check whether SVI converged; look at fit.losses."
UNCHECKED_HORSESHOE = (
    "Under a horseshoe a guide is only a rough stand-in, and is not checked. Leave out optim to sample."
)

_PYRO_HANDLERS = threading.RLock()  # their stack is global: two threads that trace at once corrupt it

Batches = Iterator[tuple[tuple[Tensor, Tensor], dict[str, Tensor]]]


class Reference(NamedTuple):
    """What the natural-gradient steps find, which a run is held against."""

    prior: LogPrior
    full_rank: Estimate
    point: Callable[[], Tensor]  # the MAP, which only a point guide needs


def run_stochastic(
    model: Model,
    guide: Callable[..., Any],
    rows: Rows,
    best: Reference | None,
    *,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> Outcome:
    """Take a set number of steps. Without `best`, nothing checks the result."""
    budget = Budget(settings.num_steps or STEPS, progress.tick)
    progress.stage("Stochastic SVI, as optim= asks", budget.steps)
    device = generator.device
    batches = _batches(rows, settings.batch_size, generator, model.dtype)
    seeded = Seeded(derived_seed(generator.initial_seed(), "SVI"))

    if isinstance(guide, Guide):
        guide.restore()
    with _isolated(guide), workspace((settings.batch_size or len(rows)) * len(rows.names)):
        if isinstance(guide, Guide):
            with guide.on(device):
                # Our model replays all of its guide's sites, so it need not pay for being seeded.
                losses = _optimise(guide.model, seeded.around(guide), batches, settings, budget)
                exact, loc, factor = moved((model, guide.loc, guide.factor()), device)
            draws, estimates = guide_draws(exact.layout, loc, factor, settings.draws, generator)
            if exact.layout.groups:
                draws, estimates = with_effects(exact, guide.grams(exact), draws, estimates, generator)
            name, is_point = guide.name, factor is None
        else:
            with seeded:
                losses = _optimise(model, guide, batches, settings, budget)
                draws, is_point = _traced_draws(model, guide, batches, settings.draws)
            estimates = {site: values.mean((0, 1)) for site, values in draws.items()}
            name = getattr(guide, "__name__", type(guide).__name__)

    report = Diagnostics(name, "point" if is_point else "guide", None, budget.steps, str(device))
    if best is None:
        warn(UNCHECKED_HORSESHOE if model.layout.has_horseshoe else UNCHECKED, ConvergenceWarning)
    else:
        report = _compared(report, draws, best)
    return Outcome(draws, estimates, losses, report)


def _optimise(
    model: Model, guide: Callable[..., Any], batches: Batches, settings: Settings, budget: Budget
) -> list[float]:
    optim, losses = settings.optim, list[float]()
    svi = pyro.infer.SVI(model, guide, optim, pyro.infer.Trace_ELBO())
    for args, keywords in itertools.islice(batches, budget.steps):
        loss = svi.step(*args, **keywords)
        losses.append(loss)
        budget.tick()
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss became {loss} at step {len(losses)}. Lower the learning rate, "
                "or leave out optim to take natural-gradient steps."
            )
        if isinstance(optim, pyro.optim.PyroLRScheduler):
            if optim.pt_scheduler_constructor is torch.optim.lr_scheduler.ReduceLROnPlateau:
                optim.step(loss)
            else:
                optim.step()
    return losses


def _batches(rows: Rows, size: int | None, generator: torch.Generator, dtype: torch.dtype) -> Batches:
    """The model's arguments for each step. A minibatch's weights are raised to stand for all the rows."""

    def arguments(rows: Rows, weight: float) -> tuple[tuple[Tensor, Tensor], dict[str, Tensor]]:
        block = moved(rows.block(generator.device)._asdict(), generator.device, dtype)
        batch = {name: values for name, values in block.items() if values is not None}
        if weight != 1:
            batch["weights"] = batch.get("weights", torch.ones_like(batch["y"])) * weight
        return (batch.pop("X"), batch.pop("y")), batch

    if size is None or size >= len(rows):
        return itertools.repeat(arguments(rows, 1))
    rng = np.random.default_rng(generator.initial_seed())
    return (arguments(rows.take(rng.integers(len(rows), size=size)), len(rows) / size) for _ in itertools.count())


@contextmanager
def _isolated(guide: Callable[..., Any]) -> Iterator[None]:
    """Sole use of Pyro's handlers, and a parameter store of our own unless the guide keeps its state in the user's."""
    with _PYRO_HANDLERS, ExitStack() as stack:
        if isinstance(guide, torch.nn.Module):
            stack.enter_context(pyro.get_param_store().scope())
        yield


@torch.no_grad()
def _traced_draws(
    model: Model, guide: Callable[..., Any], batches: Batches, count: int
) -> tuple[dict[str, Tensor], bool]:
    """Draws from a guide that the user brought, and whether it is a point."""
    args, keywords = next(batches)

    def draw() -> dict[str, Tensor]:
        nodes = pyro.poutine.trace(guide).get_trace(*args, **keywords).nodes
        sites = model.sample_latents(lambda parameter, _: nodes[parameter.name]["value"])
        return {name: value.double() for name, value in sites.items()}

    first, second = draw(), draw()
    point = all(first[site].equal(second[site]) for site in first)
    draws = [first] if point else [draw() for _ in range(count)]
    return {site: in_chains(torch.stack([draw[site] for draw in draws])) for site in first}, point


def _compared(report: Diagnostics, draws: Sites, best: Reference) -> Diagnostics:
    model, (loc, _, hessian) = best.prior.model, best.full_rank
    reported = Reported.of(model)
    found = reported.at(model.layout.point(draws).flatten(0, 1))
    sds = reported.variances(hessian.inverse).sqrt()
    if report.method == "point":
        loc, farthest = best.point(), FARTHEST
    else:
        farthest = FARTHEST + MONTE_CARLO_MARGIN / len(found) ** 0.5
    distance = float(((found.mean(0) - reported.at(loc)).abs() / sds).max())
    width = float((found.std(0) / sds).max()) if len(found) >= FEWEST_FOR_SDS else 0.0
    if distance <= farthest and width <= WIDEST:
        return replace(
            report, converged=True, narrowing=narrowing(best.prior, found.var(0), hessian) if width else None
        )
    warn(
        f"SVI did not converge in {report.steps:,} steps: its means are up to {distance:.3g} posterior sds "
        "from the optimum"
        + (f", and its sds up to {width:.3g} times too wide" if width > WIDEST else "")
        + ". Take more steps with a decaying learning rate, or leave out optim to take natural-gradient steps.",
        ConvergenceWarning,
    )
    return replace(report, converged=False)
