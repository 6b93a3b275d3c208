"""Put the rows where the runner will read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

import torch

from pyro_regression.data import Moments, Source
from pyro_regression.families import Family
from pyro_regression.hardware import CPU, choose_device, row_dtype
from pyro_regression.inference.mcmc.correction import CHAINS
from pyro_regression.tensors import moved
from pyro_regression.workspace import reserved_heap, workspace

SomeSource = TypeVar("SomeSource", bound=Source)

FEW_COLUMNS = 1000  # up to which a CPU takes some tens of milliseconds for a factorisation


@contextmanager
def working_on(rows: Source) -> Iterator[None]:
    with workspace(len(rows) * len(rows.names)), reserved_heap(len(rows) * max(len(rows.names), CHAINS)):
        yield


def place(rows: SomeSource, device: str | torch.device) -> tuple[SomeSource, torch.device]:
    """The rows as the runner should read them, and its device."""
    device = choose_device(device, rows.table.device, rows.entries)
    return rows.resident(device), device


class Placed(NamedTuple):
    """The rows, and what the runner reads of them."""

    given: Source
    distinct: Source  # on the device of the work
    moments: Moments

    @classmethod
    def of(cls, rows: Source, device: str | torch.device, family: Family, dtype: torch.dtype) -> Self:
        on_the_host = rows.distinct()
        distinct, chosen = place(on_the_host, device)
        moments = Moments.of(distinct.without_groups(), chosen, row_dtype(dtype))
        # The moments are then all that is read of the rows, and the rest would be launches and waits.
        is_reduced = family.least_squares and not rows.table.groupings and len(rows.names) <= FEW_COLUMNS
        if is_reduced and device == "auto" and rows.table.device == CPU != chosen:
            return cls(rows, on_the_host, moved(moments, CPU))
        return cls(rows, distinct, moments)
