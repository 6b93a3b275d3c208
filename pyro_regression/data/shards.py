"""Rows that are spread over the processes of `torch.distributed`.

Only sums cross between processes. Each then repeats the same small computation on them, so all take
the same steps and end with the same fit.
"""

import atexit
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import is_dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed
from torch.distributions import Distribution, Transform

from pyro_regression.data.labels import merged
from pyro_regression.data.source import Block, NoRows, Source, joined
from pyro_regression.data.tables import Table
from pyro_regression.hardware import CPU
from pyro_regression.tensors import moved

T = TypeVar("T")

TIMEOUT = timedelta(minutes=10)  # for a rank that stops answering without closing its connections


def join_group(wants_gpu: bool) -> None:
    """Use the process group that there is, or else start the one that torchrun describes."""
    if distributed.is_initialized():
        return
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
        raise ValueError("distributed=True needs a process group: start with torchrun, or call init_process_group.")
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]))
    has_own_gpu = wants_gpu and torch.cuda.device_count() >= local_ranks
    if has_own_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", os.environ["RANK"])))
    uses_nccl = has_own_gpu and distributed.is_nccl_available()  # and then only for sums that are on a GPU
    distributed.init_process_group("cpu:gloo,cuda:nccl" if uses_nccl else "gloo", timeout=TIMEOUT)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


def gathered(value: T) -> list[T]:
    """Each rank's `value`."""
    values: list[Any] = [None] * distributed.get_world_size()
    with _naming_a_lost_rank():
        distributed.all_gather_object(values, value)
    return values


@contextmanager
def together(*totals: Tensor) -> Iterator[None]:
    """Afterwards, add up `totals` over the ranks. An error inside, on any rank, is raised on all of them."""
    error = None
    try:
        yield
    except Exception as caught:
        error = caught
    backends = distributed.get_backend_config()
    is_on_gpus = "cpu" not in backends or ("nccl" in backends and any(total.is_cuda for total in totals))
    device = torch.device("cuda") if is_on_gpus else CPU
    failed = torch.tensor([float(error is not None)], dtype=torch.float64, device=device)
    message = torch.cat([failed, *(total.flatten().to(failed) for total in totals)])
    with _naming_a_lost_rank():
        distributed.all_reduce(message)
        any_failed = bool(message[0])
    if any_failed:
        reports = gathered(error and (isinstance(error, ValueError | TypeError), f"{error}"))
        rank, (is_bad_input, text) = next((rank, report) for rank, report in enumerate(reports) if report)
        raise (ValueError if is_bad_input else RuntimeError)(f"On rank {rank}: {text}") from error
    for total, summed in zip(totals, message[1:].split([total.numel() for total in totals]), strict=False):
        total.copy_(summed.view(total.shape))


@contextmanager
def _naming_a_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(f"Another rank has died or stopped answering, so the fit cannot go on: {error}") from error


class Shard(Source):
    """All the ranks' rows, of which this process holds `local`. That is None if it has none."""

    def __init__(self, local: Source | None, options: object = None) -> None:
        """Every rank must give the same `options`: all else that shapes the fit."""
        self.local = None if local is None else local.counted()
        own = self.local and (len(self.local), self.local.dropped, self.local.labels)
        layout = local and (local.names, local.table.named, local.given, local.is_sparse)
        reports = gathered((_values(options), layout, own))
        if different := [rank for rank, report in enumerate(reports) if report[0] != reports[0][0]]:
            raise ValueError(f"Rank {different[0]} passed other arguments than rank 0; all must fit the same model.")
        holders = [(rank, layout, own) for rank, (_, layout, own) in enumerate(reports) if layout and own]
        if not holders:
            raise NoRows("No rank has any rows.")
        first, layout, _ = holders[0]
        if different := [rank for rank, other, _ in holders if other != layout]:
            raise ValueError(
                f"Rank {different[0]}'s columns, sparsity, weights, offset, trials or censoring differ from "
                f"rank {first}'s."
            )
        self.labels = merged((own[2] for *_, own in holders), "rank")
        names, named, self.given, self.is_sparse = layout
        self.table = Table(np.empty((0, len(names))), names, named)
        self.count, self.dropped = sum(own[0] for *_, own in holders), sum(own[1] for *_, own in holders)

    def blocks(self, device: torch.device, width: int = 0, sparse: bool = False) -> Iterator[Block]:
        return iter(()) if self.local is None else self.local.blocks(device, width, sparse)

    def digest(self) -> list[int]:
        with together():
            own = self.local.digest() if self.local else []
        return [number for digest in gathered(own) for number in digest]

    def sample(self, share: float) -> Source:
        with together():
            local = self.local and self.local.sample(share)
        return Shard(local or None)

    def whole(self, device: torch.device) -> Block:
        """The one case in which rows travel: wide data, whose rows are smaller than their sums."""
        with together():
            own = self.local and self.local.whole(CPU)
        return Block._make(moved(tuple(joined([block for block in gathered(own) if block])), device))

    def resident(self, device: torch.device) -> Self:
        kinds = gathered(device.type)
        if different := [rank for rank, kind in enumerate(kinds) if kind != kinds[0]]:
            raise ValueError(
                f"Rank 0 would work on {kinds[0]!r} and rank {different[0]} on {kinds[different[0]]!r}, so their "
                "steps and draws would differ. Pass the same device= on all, such as 'cpu'."
            )
        placed = copy(self)
        with together():
            placed.local = self.local and self.local.resident(device)
        return placed

    def summing(self, *totals: Tensor) -> Any:
        return together(*totals)

    def agreed(self, value: T | None) -> T:
        return next(each for each in gathered(value) if each is not None)


def _values(item: Any) -> Any:
    """`item` as plain values that are equal wherever it means the same, on whatever device."""
    if hasattr(item, "tolist"):
        return _values(item.tolist())
    if isinstance(item, Mapping):
        return [(_values(key), _values(value)) for key, value in item.items()]
    if isinstance(item, list | tuple):
        return list(map(_values, item))
    if is_dataclass(type(item)) or isinstance(item, Distribution | Transform):
        return type(item).__name__, _values({name: x for name, x in vars(item).items() if not name.startswith("_")})
    return item if isinstance(item, int | float | None) else str(item)
