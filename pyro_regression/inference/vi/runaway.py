"""Modes at infinity, which show only once the steps have begun: separated classes, and perfect fits under a link."""

from itertools import compress

from pyro_regression.alerts import listing, warn
from pyro_regression.inference.identifiability import PERFECT_FIT, USE_A_PRIOR
from pyro_regression.inference.vi.ascent import Optimum

COLLAPSED = 1e10  # a row's information at which its noise is all but rounding
FLOOR = 1e-4  # on each residual of the linear predictor
# A step runs away if it moves the linear predictor this many times further than it is long in posterior sds,
RUNAWAY_RATIO = 1e4
LEAST_MOVE = 1e-3  # and by at least this much.
SETTLED = 1e-5  # of an entry of b, or of 1
QUADRATIC_CONVERGENCE = 0.05  # a contraction that only a finite maximum gives: on the way to infinity it is 0.6
NO_INFORMATION = 1e-4  # of all the rows together, where one coin toss has 0.25
INVOLVED = 0.01  # the share of the step's largest entry from which a column is named


def floor_against_collapse(mode: Optimum) -> float:
    """The floor to put under the residuals, if the family's precision has run away. Otherwise zero."""
    log_joint, model = mode.log_joint, mode.log_joint.model
    if model.family.link == "identity" or log_joint.prior.residual_floor or not len(model.free):
        return 0.0
    if model.information(log_joint.hyperparameters.constrain(mode.estimate.loc[log_joint.size :])) < COLLAPSED:
        return 0.0
    warn(PERFECT_FIT.format(f"{model.free.names[0]} is as extreme as rounding allows"))
    return FLOOR * log_joint.moments.count**0.5


def runs_away(mode: Optimum) -> bool:
    """Whether a fit is on its way to infinity: its steps move the linear predictor, but not the density."""
    last, likelihood = mode.last, mode.log_joint.likelihood
    b = last.estimate.loc[: mode.log_joint.size]
    step = last.full_step.loc[: len(b)] - b
    # One far row can magnify even a step of no consequence.
    if mode.contraction < QUADRATIC_CONVERGENCE or (step.abs() < SETTLED * b.abs().clamp(min=1)).all():
        return False
    move = likelihood.basis @ step
    widths = likelihood.model.feature_widths(mode.log_joint.hyperparameters.constrain(last.estimate.loc[len(b) :]))
    return bool(
        move @ likelihood.gram([width**-2 for width in widths]) @ move
        > max(RUNAWAY_RATIO * last.distance, LEAST_MOVE) ** 2
    )


def _has_run_away(mode: Optimum) -> bool:
    """Cutpoints spread with the coefficients, in steps of their logarithm. They soon leave the rows no information."""
    of_rows = mode.last.expansion.hessian.root[: len(mode.log_joint.likelihood.basis)]
    return mode.log_joint.model.layout.cutpoints is not None and bool(of_rows[:, 0].square().sum() < NO_INFORMATION)


def require_finite_maximum(mode: Optimum) -> None:
    if _has_run_away(mode):
        step = mode.last.estimate.loc
    elif runs_away(mode):
        step = mode.last.full_step.loc - mode.last.estimate.loc
    else:
        return
    layout = mode.log_joint.model.layout
    step = step[: layout.size].abs()
    involved = dict(zip(layout.terms, (step > INVOLVED * step.max()).split(layout.sizes), strict=True))
    running = listing(title for term in layout.coefficients for title in compress(term.titles, involved[term].tolist()))
    constants = [name for term, own in involved.items() if own.any() for name in term.entry_names]
    raise ValueError(
        f"The data are separated: the fit improves without end along {running or ', '.join(constants)}, as when "
        f"a column splits the classes or a level has no events. A flat prior gives no finite answer; {USE_A_PRIOR}."
    )
