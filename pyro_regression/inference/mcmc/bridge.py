"""The ratio of two densities' integrals, from draws of both: the optimal bridge of Meng and Wong (1996).

With l the log of the first density over the second, and s the log of the ratio of their numbers of draws, log r solves

    Σ over the second's draws of σ(l + s − log r)  =  Σ over the first's draws of σ(log r − s − l).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

ITERATIONS = 50  # of a fixed point that halves its error in each


def bridge(at_first: Tensor, at_second: Tensor) -> tuple[Tensor, Tensor]:
    """From l at the draws of each. Returns log r, and the share of the fewer draws that both have in common."""
    shift = math.log(len(at_first) / len(at_second))
    log_ratio = at_first.median()
    for _ in range(ITERATIONS):
        of_second = logsigmoid(at_second + shift - log_ratio).logsumexp(0)
        of_first = logsigmoid(log_ratio - shift - at_first).logsumexp(0)
        log_ratio = log_ratio + (of_second - of_first) / 2  # a whole step would circle where they hardly overlap
    return log_ratio, 2 * torch.exp(of_first) / min(len(at_first), len(at_second))
