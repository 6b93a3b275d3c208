"""R-hat and effective sample size, as in Vehtari et al. (2021), without the cost of importing ArviZ."""

import torch
from torch import Tensor

RANKED = 64  # ranking takes a sort, so among many parameters only those that look worst are ranked


def mixing(draws: Tensor) -> tuple[float, float]:
    """The largest R-hat and the smallest effective sample size in `draws` (parameter, chain, draw).

    Both are taken of the rank-normalised split chains, and again of their distances from the median.
    """
    half = draws.shape[2] // 2
    chains = torch.cat([draws[:, :, :half], draws[:, :, -half:]], dim=1)
    if len(chains) > RANKED:
        folded = (chains - chains.mean((1, 2), keepdim=True)).abs()
        chains = chains[_r_hat(chains).maximum(_r_hat(folded)).topk(RANKED).indices]
    folded = (chains - chains.flatten(1).median(1).values[:, None, None]).abs()
    scores = _normal_scores(torch.cat([chains, folded]))
    return float(_r_hat(scores).max()), float(_effective_size(scores).min())


def _normal_scores(chains: Tensor) -> Tensor:
    flat = chains.flatten(1)
    ranks = torch.arange(1, flat.shape[1] + 1, dtype=flat.dtype, device=flat.device)
    scores = torch.special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))
    return torch.empty_like(flat).scatter_(1, flat.argsort(dim=1, stable=True), scores.expand_as(flat)).view_as(chains)


def _variances(chains: Tensor) -> tuple[Tensor, Tensor]:
    """The variance within chains, and the estimate of the whole that adds the variance between them."""
    length, means = chains.shape[2], chains.mean(2, keepdim=True)
    within = (chains - means).square().mean((1, 2))
    return within * length / (length - 1), within + means.var((1, 2))


def _r_hat(chains: Tensor) -> Tensor:
    within, whole = _variances(chains)
    return (whole / within).sqrt()


def _effective_size(chains: Tensor) -> Tensor:
    _, count, length = chains.shape
    within, whole = _variances(chains)
    spectrum = torch.fft.rfft(chains - chains.mean(2, keepdim=True), n=2 * length)
    power = (spectrum.real.square() + spectrum.imag.square()).mean(1)
    covariance = torch.fft.irfft(power)[:, : length // 2 * 2] / length
    correlation = 1 - (within[:, None] - covariance) / whole[:, None]
    correlation[:, 0] = 1
    pairs = correlation.unflatten(1, (-1, 2)).sum(2).cummin(1).values.clamp(min=0)  # Geyer's monotone sequence
    return count * length / (2 * pairs.sum(1) - 1).clamp(min=0.3)
