"""A number per column that changes with any edit of a matrix, at the cost of reading it once.

The checksum of column j is Σᵢ rᵢ · Xᵢⱼ, for fixed random rᵢ between −½ and ½. It depends on the order of the rows,
but not on how they are stored or cut into blocks, beyond rounding. It is not finite if an entry is not.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data.sparse import SparseRows
from pyro_regression.hardware import CPU

Blocks = Iterable[Tensor | SparseRows]

SLABS = 8
ROUNDING = 1e-14  # of a sum, as a share of the sum of its terms' sizes


def column_checksums(blocks: Blocks, width: int) -> Tensor:
    rng, sums = np.random.default_rng(0), None
    for X in blocks:
        r = torch.from_numpy(rng.random(len(X)) - 0.5)
        part = X.transpose_times(r) if isinstance(X, SparseRows) else _transpose_times(X, r.to(X.device))
        sums = part if sums is None else sums + part
    return torch.zeros(width, dtype=torch.float64, device=CPU) if sums is None else sums.cpu()


def _transpose_times(X: Tensor, r: Tensor) -> Tensor:
    """In slabs of rows, since torch gives one such product a single core."""
    slabs = math.gcd(len(X), SLABS) if len(X) else 1
    height = len(X) // slabs
    return (r.view(slabs, 1, height) @ X.unflatten(0, (slabs, height))).sum((0, 1))


def edited_columns(blocks: Callable[[], Blocks], checksums: Tensor) -> list[int]:
    """The columns that no longer have these checksums."""
    change = (column_checksums(blocks(), len(checksums)) - checksums).abs()
    if not change.any():
        return []
    # Another number of threads adds the same terms in another order.
    sizes = sum(X.column_sizes() if isinstance(X, SparseRows) else X.abs().sum(0).cpu() for X in blocks())
    is_same = change.isfinite() & (change <= ROUNDING * sizes)
    return (~is_same).nonzero()[:, 0].tolist()
