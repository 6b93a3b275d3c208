"""Ordinary stochastic SVI: Pyro's own loop and optimisers, on minibatches."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from tqdm import tqdm

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.data import Rows
from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.ascent import Ledger
from pyro_regression.inference.judge import narrowing
from pyro_regression.inference.optimum import MOST_STEPS, find_optimum
from pyro_regression.inference.outcome import Diagnostics, Outcome, guide_draws, in_chains
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.step import Estimate
from pyro_regression.inference.target import Target
from pyro_regression.model import Model
from pyro_regression.numerics import moved
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.workspace import workspace

STEPS = 2000  # unless num_steps says otherwise
FARTHEST, WIDEST = 1.0, 2.0  # in posterior sds: a converged guide's means from the optimum, and its sds

_PYRO_HANDLERS = threading.RLock()  # their stack is global: two threads that trace at once corrupt it

Batches = Iterator[tuple[tuple[Tensor, Tensor], dict[str, Tensor]]]


def run_stochastic(
    model: Model,
    guide: Callable[..., Any],
    rows: Rows,
    target: Target | None,
    settings: Settings,
    generator: torch.Generator,
    bar: tqdm,
) -> Outcome:
    """Take a set number of steps. With a `target`, hold the result against the natural-gradient optimum."""
    # The optimum comes first, so that what it refuses, such as separated data, is refused before the long run.
    best = None if target is None else find_optimum(target, MultivariateNormal, Ledger(MOST_STEPS)).estimate
    ledger, device = Ledger(settings.num_steps or STEPS, bar.update), generator.device
    bar.total = ledger.limit
    batches = _batches(rows, settings.batch_size, generator, model.dtype)

    with _isolated(guide, generator), workspace((settings.batch_size or len(rows)) * len(rows.names)):
        if isinstance(guide, Guide):
            with guide.on(device):
                _optimise(guide.model, guide, batches, settings, ledger)
                coordinates, loc, spread = moved((model.coordinates, guide.loc, guide.spread()), device)
            draws, estimates = guide_draws(coordinates, loc, spread, settings.draws, generator)
            name, point = guide.name, spread is None
        else:
            _optimise(model, guide, batches, settings, ledger)
            draws, point = _traced_draws(model, guide, batches, settings.draws)
            estimates = {site: values.mean((0, 1)) for site, values in draws.items()}
            name = getattr(guide, "__name__", type(guide).__name__)

    report = Diagnostics(name, "point" if point else "guide", None, ledger.limit, str(device))
    if target is None or best is None:
        warn("These data are too large to check whether SVI converged; look at fit.losses.", ConvergenceWarning)
    else:
        report = _compared(report, draws, target, best)
    return Outcome(draws, estimates, ledger.losses, report)


def _optimise(model: Model, guide: Callable[..., Any], batches: Batches, settings: Settings, ledger: Ledger) -> None:
    svi = pyro.infer.SVI(model, guide, settings.optim, pyro.infer.Trace_ELBO())
    while not ledger.spent:
        args, keywords = next(batches)
        ledger.record(svi.step(*args, **keywords))
        if not math.isfinite(ledger.losses[-1]):
            raise FloatingPointError(
                f"The loss became {ledger.losses[-1]} at step {len(ledger.losses)}. Lower the learning rate, "
                "or leave out optim to take natural-gradient steps."
            )
        if isinstance(settings.optim, pyro.optim.PyroLRScheduler):
            watches_loss = settings.optim.pt_scheduler_constructor is torch.optim.lr_scheduler.ReduceLROnPlateau
            settings.optim.step(*ledger.losses[-1:] * watches_loss)


def _batches(rows: Rows, size: int | None, generator: torch.Generator, dtype: torch.dtype) -> Batches:
    """The model's arguments for each step. A minibatch's weights are raised to stand for all the rows."""

    def arguments(rows: Rows, stands_for: float) -> tuple[tuple[Tensor, Tensor], dict[str, Tensor]]:
        block = moved(rows.block(generator.device)._asdict(), generator.device, dtype)
        batch = {name: values for name, values in block.items() if values is not None}
        if stands_for != 1:
            batch["weights"] = batch.get("weights", torch.ones_like(batch["y"])) * stands_for
        return (batch.pop("X"), batch.pop("y")), batch

    if size is None or size >= len(rows):
        return itertools.repeat(arguments(rows, 1))
    rng = np.random.default_rng(generator.initial_seed())
    return (arguments(rows.take(rng.integers(len(rows), size=size)), len(rows) / size) for _ in itertools.count())


@contextmanager
def _isolated(guide: Callable[..., Any], generator: torch.Generator) -> Iterator[None]:
    """Leave the user's random state alone, and their parameter store unless the guide keeps its state there."""
    with _PYRO_HANDLERS, Seeded(derived_seed(generator.initial_seed(), "SVI")), ExitStack() as stack:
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
        sites = {site: nodes[site]["value"].double() for site in model.sites}
        return {"coef": model.anchor.double()} | sites  # without columns there is no such site

    first, second = draw(), draw()
    point = all(first[site].equal(second[site]) for site in first)
    draws = [first] if point else [draw() for _ in range(count)]
    return {site: in_chains(torch.stack([draw[site] for draw in draws])) for site in first}, point


def _compared(report: Diagnostics, draws: dict[str, Tensor], target: Target, best: Estimate) -> Diagnostics:
    assert best.spread is not None
    found = target.reported(target.coordinates.point(draws).flatten(0, 1))
    loc = find_optimum(target, Delta, Ledger(MOST_STEPS)).estimate.loc if report.method == "point" else best.loc
    sds = target.variances(best.spread).sqrt()
    distance = float(((found.mean(0) - target.reported(loc)).abs() / sds).max())
    width = float((found.std(0) / sds).max()) if len(found) >= 100 else 0.0
    if distance <= FARTHEST + 4 * (report.method != "point") / len(found) ** 0.5 and width <= WIDEST:
        return replace(report, converged=True, narrowing=narrowing(target, found.var(0), best) if width else None)
    warn(
        f"SVI did not converge in {report.steps:,} steps: its means are up to {distance:.3g} posterior sds "
        "from the optimum"
        + (f", and its sds up to {width:.3g} times too wide" if width > WIDEST else "")
        + ". Take more steps with a decaying learning rate, or leave out optim to take natural-gradient steps.",
        ConvergenceWarning,
    )
    return replace(report, converged=False)
