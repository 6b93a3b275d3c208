"""Whether a prior that conflicts with the rows may make a second mode. These tests cost at most one pass.

With sigma at its best, the log likelihood of n Gaussian rows is −(n/2) · log RSS(b). That is concave only until RSS
doubles, and then levels off. So a tight prior can hold a mode near its own centre, with a large sigma, beside the one
near the rows' choice. Other families with a free dispersion behave alike.
"""

import torch

from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.start import first_theta
from pyro_regression.model.terms import LocationScale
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
    priors = [prior for prior in log_joint.prior.proper if isinstance(prior.density, LocationScale)]
    costs = [float(prior.log_prob(prior.density.loc, {}) - prior.log_prob(prior.values(b), {})) for prior in priors]
    if sum(costs) < COST_PER_ROW * count:
        return False

    centre = b.clone()
    for prior in log_joint.prior.on_entries:
        if prior in priors:
            centre[prior.entries] = prior.centre
    for prior, cost in zip(priors, costs, strict=True):
        if prior in log_joint.prior.on_rows and cost > FAR_OUT:
            centre[:1] += (prior.density.loc - prior.values(centre)) / prior.row[0, 0]  # type: ignore[attr-defined]
    line = b.lerp(centre, torch.linspace(0, 1, POINTS, dtype=b.dtype, device=b.device)[:, None])
    sites = log_joint.hyperparameters.constrain(theta.expand(POINTS, 1, -1))
    at_fixed_sigma = log_joint.likelihood.log_prob(line, sites)
    rss_ratio = 1 + 2 * (at_fixed_sigma[0] - at_fixed_sigma) / count
    profile = -count / 2 * rss_ratio.log() + total([prior.log_prob(prior.values(line), {}) for prior in priors])
    has_fallen = (profile.diff() < 0).cummax(0).values
    return bool((has_fallen & (profile.diff() > 0)).any())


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
        if isinstance(prior.density, LocationScale):
            precisions += prior.density.precisions({}) * prior.row[0].square()
    of_rows = first.estimate.hessian.root[: len(log_joint.likelihood.basis)].square().sum(0)
    return bool((precisions > TIGHT * of_rows).any())
