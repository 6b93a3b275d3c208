"""The predictive density of rows under a fit that has not seen them, nor perhaps their levels.

An unseen level's effect is unknown. Given a draw, the row's linear predictor is then Normal(m, v), and

    p(y) = mean over the draws of  ∫ p(y | η) · Normal(η; m, v) dη.

Where the levels differ by much more than the noise, hardly any fresh effect would come near the row. So every other
draw takes η from around the peak of p(y | η), and both are weighed against their mixture: defensive importance sampling
(Hesterberg 1995). The fit to all the rows helps to find that peak, which places the points and leaves the integral be.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pyro_regression.data import Block, Rows
from pyro_regression.hardware import CPU
from pyro_regression.inference.density.expectation import gradients
from pyro_regression.model.terms import GroupEffects
from pyro_regression.randomness import generator_from
from pyro_regression.results.prediction import Predictor
from pyro_regression.results.result import Result

FEWEST_POINTS = 256  # for the integral. A MAP is repeated so often
NEWTON_STEPS = 3
WIDTH = 2.0  # of the second proposal, in that of a row's likelihood


def log_mean_likelihoods(log_likelihood: Tensor) -> Tensor:
    """Over the draws."""
    return log_likelihood.logsumexp(1) - math.log(log_likelihood.shape[1])


def held_out_scores(fit: Result, refit: Predictor, seen: Rows, held_out: Rows) -> np.ndarray:
    """`refit` has seen only `seen`. In any but the first linear predictor, its own draws stand for unseen effects."""
    unseen = {}
    for term in refit.model.layout.groups:
        is_unseen = np.bincount(seen.column(term.grouping.start).astype(int), minlength=term.shape[0]) == 0
        if term.predictor.position == 0 and is_unseen.any():
            unseen[term] = torch.from_numpy(is_unseen)
    if not unseen:
        return refit.over(held_out, lambda block: log_mean_likelihoods(refit.log_likelihood(block)))

    if len(refit) < FEWEST_POINTS:
        refit = refit.take(torch.arange(FEWEST_POINTS, device=CPU) % len(refit))
    zeroed = {term.effects.name: refit.sites[term.effects.name] * ~mask[:, None] for term, mask in unseen.items()}
    refit = replace(refit, sites=refit.sites | zeroed)
    noise, is_near = _stratified(len(refit))

    def compute(block: Block) -> Tensor:
        mean, *others = refit.etas(block)
        sd = sum(_variance(term, refit, block, mask) for term, mask in unseen.items()) ** 0.5
        centre, width = _around_the_peak(fit.at_the_means, block)
        is_known = sd == 0
        eta = torch.where(is_near & ~is_known, centre + width * noise, mean + sd * noise)
        log_odds = ((eta - mean) / sd).square() / 2 - ((eta - centre) / width).square() / 2 + (sd / width).log()
        log_weights = (math.log(2) + logsigmoid(-log_odds)).where(~is_known, 0)
        return log_mean_likelihoods(refit.log_likelihood(block, [eta, *others]) + log_weights)

    return refit.over(held_out, compute)


def _around_the_peak(fitted: Predictor, block: Block) -> tuple[Tensor, Tensor]:
    """Each row's centre and width (row, 1), by Newton's method on its own likelihood from its fitted value.

    Large counts make that narrow. One that is flat, as of a single success, takes the family's own width.
    """
    eta, *others = fitted.etas(block)
    widest = eta.new_ones(()) * fitted.model.feature_widths(fitted.sites)[0]
    for _ in range(NEWTON_STEPS):
        eta = eta.clone().requires_grad_()
        (slope,) = gradients(fitted.log_likelihood(block, [eta, *others]).sum(), [eta], again=True)
        (curvature,) = gradients(-slope.sum(), [eta])
        width = curvature.clamp(min=0).rsqrt().clamp(max=widest)
        eta = (eta + (slope * width.square()).clamp(-widest, widest)).detach()
    return eta, WIDTH * width


def _variance(term: GroupEffects, refit: Predictor, block: Block, is_unseen: Tensor) -> Tensor:
    """(row, draw): of what the term's fresh effects add."""
    columns = (term.grouping.design(block.X) - term.centre) * is_unseen[term.grouping.codes(block.X), None]
    factor = term.factor(refit.sites).expand(len(refit), -1, -1)
    return torch.einsum("ri,sij->rsj", columns, factor).square().sum(2)


def _stratified(count: int) -> tuple[Tensor, Tensor]:
    """Standard Normal quantiles for each half of the draws, in a fixed random order. And which half a draw is in."""
    order = torch.randperm(count, generator=generator_from(0, CPU), device=CPU)
    return torch.special.ndtri((order // 2 + 0.5).double() / math.ceil(count / 2)), order % 2 == 1
