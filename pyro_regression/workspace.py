"""What our work needs of the whole process. It is borrowed for its length, and then given back."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

# The entries from which a second CPU thread gains more than it risks: small operations run 10 to 50 times
# slower on several threads as soon as another process takes a core.
THREADED_NUMBERS = 200_000

RESERVED_BYTES = 2**25  # enough for the temporaries of one block of rows
CHUNK_BYTES = 120_000  # under the 128 KiB from which glibc may take a request outside its heap


class _ThisThread(threading.local):
    is_working = False


_this_thread = _ThisThread()


class _ValidationElsewhere:
    """Stands in for torch's one switch for validating distributions, and reads as off only in a thread at work.

    Validation reads tensors on the host, and raises at a trial step that overflows, where that need only be
    rejected. A user's family builds its own distributions, so `validate_args=False` cannot reach them all.
    """

    def __init__(self, users_choice: bool) -> None:
        self.users_choice = users_choice

    def __get__(self, instance: object, owner: type) -> bool:
        return self.users_choice and not _this_thread.is_working


class _Loan:
    """What is borrowed from the whole process, from when the first thread starts work until the last one ends."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrowers = 0
        self.users_threads = 1

    def __enter__(self) -> None:
        with self.lock:
            threads = torch.get_num_threads()  # a new thread takes its count at this call
            if not self.borrowers:  # a later thread may have inherited the first one's count
                self.users_threads = threads
            if not isinstance(vars(Distribution)["_validate_args"], _ValidationElsewhere):
                Distribution._validate_args = _ValidationElsewhere(Distribution._validate_args)  # type: ignore[assignment]
            self.borrowers += 1
        _this_thread.is_working = True

    def __exit__(self, *error: object) -> None:
        _this_thread.is_working = False
        with self.lock:
            self.borrowers -= 1
            _use_threads(self.users_threads)
            switch = vars(Distribution)["_validate_args"]
            if not self.borrowers and isinstance(switch, _ValidationElsewhere):  # or the user has set it meanwhile
                Distribution.set_default_validate_args(switch.users_choice)


_loan = _Loan()


@contextmanager
def workspace(numbers: int) -> Iterator[None]:
    """For work whose operations touch about this many `numbers`. Workspaces may be nested."""
    with nullcontext() if _this_thread.is_working else _loan:
        enclosing_threads = torch.get_num_threads()
        _use_threads(_loan.users_threads if numbers >= THREADED_NUMBERS else 1)
        try:
            with torch.inference_mode(False), torch.enable_grad(), _no_autocast("cpu"), _no_autocast("cuda"):
                yield
        finally:
            _use_threads(enclosing_threads)


@contextmanager
def reserved_heap(numbers: int) -> Iterator[None]:
    """For many passes that each make and free temporaries of about this many `numbers`.

    glibc returns the free top of its heap to the kernel, and faulting those pages in again can take half of a pass.
    So grow the heap and hold only its last chunk. What lies below is then reused, until that chunk is freed too.
    """
    count = RESERVED_BYTES // CHUNK_BYTES if numbers >= THREADED_NUMBERS else 0
    chunks = [np.empty(CHUNK_BYTES, np.uint8) for _ in range(count)]
    chunks = sorted(chunks, key=lambda chunk: chunk.ctypes.data)[-1:]
    yield


def _use_threads(count: int) -> None:
    if count != torch.get_num_threads():
        torch.set_num_threads(count)


def _no_autocast(kind: str) -> AbstractContextManager[Any]:
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
