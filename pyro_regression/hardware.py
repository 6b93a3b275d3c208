"""Where the work runs: the device, the precision, and torch's settings."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution
from tqdm import tqdm

CPU = torch.device("cpu")
GPU_NUMBERS = 10_000_000  # entries of X from which device="auto" moves the work to a GPU
THREADED_NUMBERS = 200_000  # entries from which a second CPU thread gains more than it risks


def choose_device(device: str | torch.device, home: torch.device, numbers: int) -> torch.device:
    """The device for work on this many `numbers`, which now lie on `home`."""
    if device == "auto":
        device = (
            home if home.type == "cuda" else "cuda" if numbers >= GPU_NUMBERS and torch.cuda.is_available() else "cpu"
        )
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cpu":
        return CPU
    index, count = torch.device(device).index, torch.cuda.device_count()
    if not torch.cuda.is_available() or (index or 0) >= count:
        raise ValueError(
            f"device={str(device)!r} was asked for, but torch sees {count} CUDA GPUs; use 'cpu' or 'auto'."
        )
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def has_room(device: torch.device, numbers: int) -> bool:
    """Whether `device` is a GPU that can hold this many numbers, with as much again to work in."""
    return device.type == "cuda" and 16 * numbers < torch.cuda.mem_get_info(device)[0]


def progress_bar(shown: bool, name: str, total: int | None = None) -> tqdm:
    """It appears only if the work takes a while."""
    return tqdm(desc=name, total=total, unit=" steps", delay=1.5, leave=False, disable=not shown)


def choose_dtype(dtype: Any) -> torch.dtype:
    for name in ("float64", "float32"):
        if dtype in (name, getattr(torch, name), getattr(np, name)):
            return getattr(torch, name)
    raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")


def row_precision(dtype: torch.dtype) -> torch.dtype:
    """For the costliest row products. Where torch is set to cut float32 products short, that is too few digits."""
    is_cut = {torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision} & {"tf32", "bf16"}  # type: ignore[attr-defined]
    return torch.float64 if is_cut else dtype


class _Workspace:
    """Holds torch's process-wide settings for the length of some work, and then restores the user's.

    Small operations run 10 to 50 times slower on several threads as soon as another process takes a core.
    And a distribution that validates its arguments reads them on the host, and raises at a trial
    step that overflows, where it need only be rejected.
    """

    def __init__(self) -> None:
        self.lock, self.users, self.threads, self.validates = threading.Lock(), 0, 1, True

    @contextmanager
    def __call__(self, numbers: int) -> Iterator[None]:
        """For work whose operations touch about this many `numbers`."""
        # Until glibc has seen a block this large freed, it returns each temporary's pages to the kernel,
        # and faulting them in again takes a third of a pass.
        np.empty(4_000_000)
        with self.lock:
            current = torch.get_num_threads(), Distribution._validate_args
            if not self.users:  # a later one would find the settings of the first
                self.threads, self.validates = current
            self.users += 1
            torch.set_num_threads(self.threads if numbers >= THREADED_NUMBERS else 1)
            Distribution.set_default_validate_args(False)
        try:
            with torch.inference_mode(False), torch.enable_grad(), _no_autocast("cpu"), _no_autocast("cuda"):
                yield
        finally:
            with self.lock:
                self.users -= 1
                torch.set_num_threads(self.threads)
                Distribution.set_default_validate_args(self.validates and not self.users)


def _no_autocast(kind: str) -> AbstractContextManager[Any]:
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


workspace = _Workspace()

_GLOBAL_STATE = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Sole use of the process's random state and Pyro's handlers, for code that takes no generator."""
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(gpus):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu.index] for gpu in gpus)]:
            generator.manual_seed(seed)
        yield
