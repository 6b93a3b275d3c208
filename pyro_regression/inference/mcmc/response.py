"""How the mean and the sd of many coordinates respond to a few leading ones, as a correction to a transport.

For a density close to a standard Normal, let r(x) be the gradient of log p(x) + ½ |x|². If entry j of x has the mean
αⱼ · f and the log sd βⱼ · f, where f = (1, the leading entries), then to first order

    rⱼ = αⱼ · f + 2 (βⱼ · f) xⱼ.

Under a standard Normal those features are orthogonal, so α and β are averages over one batch of gradients. This is
score matching (Hyvärinen 2005).
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.density.expectation import gradients
from pyro_regression.randomness import randn

POINTS = 400
MOST_LEADING = 40  # more could not be told from the noise of so many points
STEEPEST = 3.0  # an entry of r, beyond which a point is at a wall and says nothing of the bulk


class LinearResponse(NamedTuple):
    of_means: Tensor  # α (feature, entry)
    of_log_sds: Tensor  # β

    @classmethod
    def of(
        cls, log_prob: Callable[[Tensor], Tensor], sizes: tuple[int, int], batch_size: int, generator: torch.Generator
    ) -> Self:
        """`sizes` are those of the leading entries, and of the others."""
        x = randn(POINTS, sum(sizes), generator=generator)
        leaves = [piece.requires_grad_() for piece in x.clone().split(batch_size)]
        residuals = x + torch.cat([gradients(log_prob(leaf).sum(), [leaf])[0] for leaf in leaves])
        residuals = residuals[:, sizes[0] :].nan_to_num().clamp(-STEEPEST, STEEPEST)
        features = pad(x[:, : min(sizes[0], MOST_LEADING)], (1, 0), value=1.0).T / POINTS
        return cls(features @ residuals, features @ (residuals * x[:, sizes[0] :]) / 2)

    def __call__(self, leading: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """The other entries with their means and sds, and the log Jacobian."""
        features = pad(leading[:, :MOST_LEADING], (1, 0), value=1.0)
        sds = (features @ self.of_log_sds).exp()
        return (features @ self.of_means).addcmul(sds, others), features @ self.of_log_sds.sum(1)
