"""Moving tensors, and working on them in pieces."""

from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

EPSILON = torch.finfo(torch.float64).eps
PIECE_NUMBERS = 2**18  # that fit in a CPU's cache
PRODUCTS_PER_OPERATION = 14  # in a matrix product, that take as long as one entry-wise operation
FEWEST_PIECE_ROWS = 64  # below this, torch's cost for each call outweighs the cache


def moved(item: Any, device: torch.device, dtype: torch.dtype = torch.float64) -> Any:
    """A copy of `item` with the tensors inside it, at any depth, on `device`."""
    clones: dict[int, Any] = {}  # a transform and its inverse refer to each other

    def copy(item: Any) -> Any:
        if isinstance(item, Tensor):
            return item.detach().to(device, dtype if item.is_floating_point() else None)
        if isinstance(item, dict):
            return {key: copy(value) for key, value in item.items()}
        if type(item) in (list, tuple):
            return type(item)(map(copy, item))
        if not isinstance(item, Distribution | Transform) and not is_dataclass(type(item)):
            return item
        if id(item) not in clones:
            clone = clones[id(item)] = object.__new__(type(item))
            vars(clone).update(copy(vars(item)))
        return clones[id(item)]

    return copy(item)


def in_pieces(f: Callable[[Tensor], dict[str, Tensor]], x: Tensor, width: int) -> dict[str, Tensor]:
    """`f(x)` for a row-wise `f` that works on `width` numbers a row, without temporaries as large as its result."""
    size = max(PIECE_NUMBERS // max(width, 1), FEWEST_PIECE_ROWS)
    if len(x) <= size:
        return f(x)
    results: dict[str, Tensor] = {}
    for start in range(0, len(x), size):
        for name, values in f(x[start : start + size]).items():
            if name not in results:
                results[name] = values.new_empty(len(x), *values.shape[1:])
            results[name][start : start + size] = values
    return results


def total(terms: list[Tensor]) -> Tensor:
    """Python's `sum`, without the operation that adding its zero would put into autograd's graph."""
    return sum(terms[1:], terms[0])
