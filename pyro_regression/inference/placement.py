"""Put the rows where the runner will read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

import torch

from pyro_regression.data import Moments, Source
from pyro_regression.hardware import choose_device, row_dtype
from pyro_regression.inference.mcmc.correction import CHAINS
from pyro_regression.workspace import reserved_heap, workspace

SomeSource = TypeVar("SomeSource", bound=Source)


@contextmanager
def working_on(rows: Source) -> Iterator[None]:
    with workspace(len(rows) * len(rows.names)), reserved_heap(len(rows) * max(len(rows.names), CHAINS)):
        yield


def place(rows: SomeSource, device: str | torch.device) -> tuple[SomeSource, torch.device]:
    """The rows as the runner should read them, and its device."""
    device = choose_device(device, rows.table.device, len(rows) * len(rows.names))
    return rows.resident(device), device


class Placed(NamedTuple):
    """The rows, and what the runner reads of them."""

    given: Source
    distinct: Source  # on the device of the work
    moments: Moments

    @classmethod
    def of(cls, rows: Source, device: str | torch.device, dtype: torch.dtype) -> Self:
        distinct, device = place(rows.distinct(), device)
        return cls(rows, distinct, Moments.of(distinct.without_groups(), device, row_dtype(dtype)))
