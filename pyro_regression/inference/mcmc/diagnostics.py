"""R-hat and effective sample size, as in Vehtari et al. (2021), without the cost of importing ArviZ."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

RANKED = 64  # ranking takes a sort, so among many parameters only those that look worst are ranked
BLOM = 3 / 8  # the offset in the Normal scores of ranks
SHORTEST_TIME = 0.3  # of autocorrelation, which caps the effective size of antithetic chains


class Convergence(NamedTuple):
    r_hat: float
    ess: float

    def relaxed(self, share: float) -> "Convergence":
        """For this share of the effective sample size, to which R-hat's excess over 1 is about inverse."""
        return Convergence(1 + (self.r_hat - 1) / share, self.ess * share)

    def meets(self, standard: "Convergence") -> bool:
        return self.r_hat <= standard.r_hat and self.ess >= standard.ess

    def shortfall(self, standard: "Convergence") -> str:
        """For a progress bar."""
        if self.ess < standard.ess:
            return f"ESS {self.ess:,.0f}"
        return f"R-hat {self.r_hat:.3f}"


def convergence_of(sites: Iterable[Tensor]) -> Convergence:
    """The largest R-hat and the smallest effective sample size in `sites`, each (chain, draw, …).

    Both are taken of the rank-normalised split chains, and again of their distances from the median.
    """
    with np.errstate(all="ignore"):  # chains that never moved give infinity, which says so
        chains = np.concatenate([_worst(_split(site)) for site in sites if site.numel()])
        folded = np.abs(chains - np.median(chains, axis=(1, 2), keepdims=True))
        scores = _normal_scores(np.concatenate([chains, folded]))
        return Convergence(float(_r_hat(scores).max()), float(_effective_size(scores).min()))


def plain_r_hat(site: Tensor) -> float:
    """The largest, without ranks or folding. It costs a small part of `convergence_of`."""
    if not site.numel():
        return 1.0
    with np.errstate(all="ignore"):
        return float(_r_hat(_split(site).transpose(2, 0, 1)).max())


def _split(site: Tensor) -> np.ndarray:
    """(chain, draw, parameter), with each chain cut in two."""
    return site.reshape(2 * len(site), site.shape[1] // 2, -1).cpu().numpy()


def _worst(chains: np.ndarray) -> np.ndarray:
    """(parameter, chain, draw) for the parameters whose means, or whose variances, differ most between chains."""
    if chains.shape[2] > RANKED:
        variances, means = (part.numpy() for part in torch.var_mean(torch.from_numpy(chains), dim=1))
        unequal = means.var(0) / variances.mean(0), np.log(variances).var(0)
        chains = chains[:, :, np.union1d(*(score.argsort()[-RANKED // 2 :] for score in unequal))]
    return np.ascontiguousarray(chains.transpose(2, 0, 1))


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    flat = chains.reshape(len(chains), -1)
    ranks = np.arange(1, flat.shape[1] + 1)
    quantiles = torch.special.ndtri(torch.from_numpy((ranks - BLOM) / (len(ranks) + 1 - 2 * BLOM))).numpy()
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, flat.argsort(axis=1), quantiles, axis=1)
    return scores.reshape(chains.shape)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the whole that adds the variance between them."""
    length = chains.shape[2]
    within = chains.var(2).mean(1)
    return within * length / (length - 1), within + chains.mean(2).var(1, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within, whole = _variances(chains)
    return np.sqrt(whole / within)


def _effective_size(chains: np.ndarray) -> np.ndarray:
    parameters, count, length = chains.shape
    within, whole = _variances(chains)
    spectrum = np.fft.rfft(chains - chains.mean(2, keepdims=True), n=2 * length)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1))[:, : length // 2 * 2] / length
    correlation = 1 - (within[:, None] - covariance) / whole[:, None]
    correlation[:, 0] = 1
    pairs = correlation.reshape(parameters, -1, 2).sum(2)
    time = 2 * np.minimum.accumulate(pairs, axis=1).clip(min=0).sum(1) - 1  # Geyer's monotone sequence
    return count * length / time.clip(min=SHORTEST_TIME)
