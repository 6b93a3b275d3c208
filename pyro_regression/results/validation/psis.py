"""Leave-one-out densities by Pareto smoothed importance sampling (Vehtari et al. 2024), for a block of rows at once.

    p(yᵢ | the other rows) ≈ Σₛ wₛ p(yᵢ | drawₛ) / Σₛ wₛ,      wₛ = 1 / p(yᵢ | drawₛ).

The largest weights are replaced by the quantiles of a generalised Pareto distribution that is fitted to them (Zhang and
Stephens 2009). Its shape k says whether the estimate can be trusted. ArviZ's own takes a row at a time, and holds all.
"""

import math

import torch
from torch import Tensor

GRID_PRIOR, FEWEST_GRID_POINTS = 3, 30  # as in Zhang and Stephens
PRIOR_K, PRIOR_COUNT = 0.5, 10  # k is shrunk to this, as by so many weights
HIGHEST_GOOD_K = 0.7
EVEN = 1e-9  # a tail whose weights differ by less has no shape, and needs none


def good_k(draws: int) -> float:
    """Above it, so many draws are too few."""
    return min(1 - 1 / math.log10(draws), HIGHEST_GOOD_K)


def leave_one_out(log_likelihood: Tensor, efficiency: float) -> tuple[Tensor, Tensor, Tensor]:
    """For (row, draw): each row's log density without itself, its k, and its log density with itself.

    `efficiency` is the draws' effective sample size over their number.
    """
    draws = log_likelihood.shape[1]
    length = math.ceil(min(draws / 5, 3 * (draws / efficiency) ** 0.5))
    least, most = log_likelihood.amin(1, keepdim=True), log_likelihood.amax(1, keepdim=True)
    within = (log_likelihood - most).exp_().mean(1).log() + most[:, 0]

    # NumPy selects and sorts several times faster than torch.
    log_weights = (least - log_likelihood).contiguous()
    log_weights.numpy().partition(-length - 1, axis=1)
    log_weights.numpy()[:, -length:].sort(axis=1)
    log_tail = log_weights[:, -length:].clone()
    body, tail = log_weights.exp_().tensor_split([draws - length], dim=1)

    cutoff = body[:, -1:]
    k, smoothed = _smoothed(tail - cutoff)
    is_fitted = k.isfinite()
    smoothed = torch.where(is_fitted[:, None], (cutoff + smoothed).clamp(max=1), tail)
    k = torch.where(cutoff[:, 0] > 1 - EVEN, 0, k.where(is_fitted, math.inf))

    # A weight that is left alone cancels its likelihood.
    log_numerator = torch.logaddexp((smoothed.log() - log_tail).logsumexp(1), k.new_tensor(draws - length).log())
    return least[:, 0] + log_numerator - (body.sum(1) + smoothed.sum(1)).log(), k, within


def _smoothed(excess: Tensor) -> tuple[Tensor, Tensor]:
    """For sorted excesses (row, weight): k, and the fitted distribution's quantiles in their place."""
    length = excess.shape[1]
    largest = excess[:, -1:]
    excess = excess / largest
    count = FEWEST_GRID_POINTS + int(length**0.5)
    places = 1 - (count / (torch.arange(count, dtype=excess.dtype, device=excess.device) + 0.5)).sqrt()
    quartile = excess[:, int(length / 4 + 0.5) - 1, None]
    grid = 1 + places / (GRID_PRIOR * quartile)  # of θ = −k / σ

    # This is most of the work, and only weighs the grid, so single precision will do.
    shapes = (grid.float()[:, :, None] * -excess.float()[:, None]).log1p_().mean(2).double()
    profile = length * ((-grid / shapes).log() - shapes - 1)
    theta = (profile.softmax(1) * grid).sum(1, keepdim=True)
    shape = (-theta * excess).log1p_().mean(1, keepdim=True)

    k = (length * shape + PRIOR_COUNT * PRIOR_K) / (length + PRIOR_COUNT)
    levels = (torch.arange(length, dtype=excess.dtype, device=excess.device) + 0.5) / length
    return k[:, 0], (-k * (-levels).log1p()).expm1_() * (-largest * shape / theta / k)
