"""The default run under sparse and heavy-tailed priors: start the chains, let them converge, and set the guide."""

import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.guides import Guide
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.run import is_affordable
from pyro_regression.inference.collapsed.working import WorkingModel
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.gibbs.grouped import GroupedRows
from pyro_regression.inference.gibbs.pilot import with_groups, without_groups
from pyro_regression.inference.gibbs.sampling import sample
from pyro_regression.inference.gibbs.target import Target
from pyro_regression.inference.gibbs.warm_up import warm_up
from pyro_regression.inference.mcmc.correction import CHAINS
from pyro_regression.inference.outcome import Diagnostics, Outcome, corrected
from pyro_regression.inference.settings import LARGEST_SIDE, Settings, is_large
from pyro_regression.inference.vi.ascent import MOST_STEPS, Budget
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.priors.kinds import FLAT, NORMAL, ScaleMixture
from pyro_regression.progress import Progress
from pyro_regression.tensors import PIECE_NUMBERS
from pyro_regression.workspace import reserved_heap, workspace

MANY_ENTRIES, CHAINS_IF_MANY = 500, 20  # then a chain costs more than torch's calls do, and each must be warmed up
LEAST_VARIANCE = 1e-12

TOO_MANY_COLUMNS = (
    f"A horseshoe needs the smaller of rows and columns to be at most {LARGEST_SIDE:,}. For larger data, use "
    "pr.Laplace with the guide 'delta' or 'normal'."
)
TOO_MANY_LEVELS = (
    "A horseshoe is sampled with the group effects eliminated at every step, and these levels and columns are too many "
    "for that. Use pr.StudentT(3, scale='learn') or pr.Laplace(scale='learn'), which have no such limit."
)
MISSED_MODE = (
    "The posterior has several modes, as from a few far rows or a prior in conflict with the data, and the chains "
    "cover only the largest. Under a Normal or Laplace prior all of them are covered."
)


def suits_gibbs(log_joint: LogJoint, problem: Problem | None, settings: Settings) -> bool:
    """`log_joint` is without any group effects, which are in `problem`.

    No Normal is near a horseshoe's posterior, so that is always sampled. Any other is, where it must be checked and a
    Normal would be a poor start: under heavy tails, or with few rows to spare and a prior or noise that mixes scales.
    """
    layout, count = log_joint.model.layout, min(log_joint.moments.count, len(log_joint.rows))
    is_too_large = problem is not None and not is_affordable(problem)
    if layout.has_horseshoe:
        if is_too_large or is_large(log_joint.rows):
            raise ValueError(TOO_MANY_LEVELS if is_too_large else TOO_MANY_COLUMNS)
        return True
    kinds = layout.prior_kinds - {FLAT, NORMAL}
    if is_too_large or not settings.correct or not all(isinstance(kind, ScaleMixture) for kind in kinds):
        return False
    family = log_joint.model.family
    has_mixtures = bool(kinds) or (family.additive and not family.log_concave)
    return layout.has_heavy_tails or (has_mixtures and layout.size > count / 2)


def run_gibbs(
    guide: Guide,
    log_joint: LogJoint,
    problem: Problem | None,
    *,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> Outcome:
    chains = CHAINS if log_joint.size < MANY_ENTRIES else CHAINS_IF_MANY
    with workspace(log_joint.row_count * log_joint.size):
        pilot = without_groups(log_joint, Budget(settings.num_steps or MOST_STEPS, progress.tick), generator)
        if problem is not None:
            pilot = with_groups(problem, pilot)
    prior = log_joint.prior if problem is None else problem.prior

    progress.stage("Heavy tails, so sampling")
    with workspace(int(chains * pilot.rest.cost)), reserved_heap(PIECE_NUMBERS), torch.no_grad():
        start = pilot.start(prior, chains, generator)
        kernel, state, transitions = warm_up(prior, pilot.rest, start, generator, progress.tick)
        found = sample(kernel, state, settings.draws, generator, progress)
        b, theta, _ = kernel.target.split(found.x.flatten(0, 1))
        _load(guide, kernel.target, b, theta)
        if pilot.has_missed_a_mode(b):
            warn(MISSED_MODE, ConvergenceWarning)
    report = Diagnostics(guide.name, "gibbs", None, len(pilot.losses), str(generator.device))
    return corrected(found._replace(passes=transitions + found.passes), settings.draws, pilot.losses, report, "gibbs")


def _load(guide: Guide, target: Target, b: Tensor, theta: Tensor) -> None:
    """With the draws' means, and the covariance that Normal priors as wide as the draws would give."""
    design = target.surrogate.by_b
    diagonal = (b - target.prior.centres).square().mean(0).clamp(min=LEAST_VARIANCE).reciprocal()
    hyper = theta.var(0).clamp(min=LEAST_VARIANCE).reciprocal().diag() if theta.shape[1] else b.new_zeros(0, 0)
    hessian = Hessian(design, eye(len(design), b), diagonal, b.new_zeros(len(diagonal), len(hyper)), hyper)
    guide.load(torch.cat([b.mean(0), theta.mean(0)]), guide.best_factor(hessian))
    if isinstance(target.rest, GroupedRows):
        guide.load_effects(WorkingModel.of(target.rest.whole, target.rest.rows, priors=()).gram)
