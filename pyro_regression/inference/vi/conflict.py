"""Whether a prior that conflicts with the rows may make a second mode. These tests cost at most one pass.

With sigma at its best, the log likelihood of n Gaussian rows is −(n/2) · log RSS(b). That is concave only until RSS
doubles, and then levels off. So a tight prior can hold a mode near its own centre, with a large sigma, beside the one
near the rows' choice. Other families with a free dispersion behave alike, and so does a heavy-tailed prior.
"""

from typing import Any

import torch
from torch import Tensor

from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.start import first_theta
from pyro_regression.model.terms import LinearPrior
from pyro_regression.tensors import total

# A mode by the prior's centre loses at least (n/2) · log 2 of the log likelihood, and gains what the prior now costs.
# So it can matter only if that cost is a good share of n. This is well under log(2) / 2, for the first mode's own loss.
COST_PER_ROW = 0.1
FAR_OUT = 5.0  # a cost of the intercept's prior from which its centre is worth a look
POINTS = 64  # on the line to the prior's centre
TIGHT = 0.25  # of the rows' own precision about an entry: a prior with less cannot hold a mode against them


def may_have_mode_by_the_prior(first: Optimum) -> bool:
    """Whether the density, with sigma following, dips and rises again on the way to the prior's centre."""
    log_joint, count = first.log_joint, first.log_joint.moments.count
    b, theta = first.estimate.loc.tensor_split([log_joint.size])
    priors, centre = log_joint.prior.proper, b.clone()
    for on_entries in log_joint.prior.on_entries:
        if on_entries in priors:
            centre[on_entries.entries] = on_entries.centre
    is_costly = _cost(priors, b) > COST_PER_ROW * count
    for on_row in log_joint.prior.on_rows:
        if on_row in priors and _cost([on_row], b) > FAR_OUT:
            distance = on_row.density.rough.loc - on_row.values(centre)[0]
            centre[on_row.entry] += distance / on_row.row[0, on_row.entry]
            is_costly = True
    if not is_costly:
        return False

    line = b.lerp(centre, torch.linspace(0, 1, POINTS, dtype=b.dtype, device=b.device)[:, None])
    sites = log_joint.hyperparameters.constrain(theta.expand(POINTS, 1, -1))
    at_fixed_sigma = log_joint.likelihood.log_prob(line, sites)
    rss_ratio = 1 + 2 * (at_fixed_sigma[0] - at_fixed_sigma) / count
    profile = -count / 2 * rss_ratio.log() + total([prior.log_prob(prior.values(line), {}) for prior in priors])
    has_fallen = (profile.diff() < 0).cummax(0).values
    return bool((has_fallen & (profile.diff() > 0)).any())


def _cost(priors: list[LinearPrior[Any]], b: Tensor) -> float:
    """How far the log prior at b is below its peak."""
    peaks = (each.log_prob(torch.atleast_1d(each.density.rough.loc), {}) for each in priors)
    return float(sum(peaks) - sum(each.log_prob(each.values(b), {}) for each in priors))


def may_have_mode_by_the_rows(first: Optimum) -> bool:
    """Whether the prior is tight enough to be what holds the first mode."""
    log_joint, model = first.log_joint, first.log_joint.model
    theta = first.estimate.loc[log_joint.size :]
    if model.family.least_squares:  # the first guess of sigma is then the least that the rows allow
        best, found = (
            model.information(log_joint.hyperparameters.constrain(x)) for x in (first_theta(log_joint), theta)
        )
        if best < 2 * found:
            return False
    precisions = log_joint.prior.precisions(theta)
    for prior in log_joint.prior.on_rows:
        precisions += prior.density.rough.precisions({}) * prior.row[0].square()
    of_rows = first.estimate.hessian.root[: len(log_joint.likelihood.basis)].square().sum(0)
    return bool((precisions > TIGHT * of_rows).any())
