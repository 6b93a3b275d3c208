"""The standard multivariate Student-t, whose heavy tails make it a safe proposal:

    t = z / √(χ² / df),      log p(t) = −½ (df + size) · log(1 + |t|² / df) + constant.

Vectors lie along the last axis.
"""

from torch import Tensor


def from_normals(z: Tensor, for_chi_square: Tensor) -> Tensor:
    """Draws of t. Both are standard Normal noise, and the second has df entries."""
    return z * for_chi_square.square().mean(-1, keepdim=True).rsqrt()


def log_prob(t: Tensor, df: float) -> Tensor:
    """Up to a constant."""
    return -(df + t.shape[-1]) / 2 * (t.square().sum(-1) / df).log1p()
