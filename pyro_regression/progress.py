"""A bar that says why the work is running, and how far it is."""

import sys
from typing import Self

from tqdm import tqdm

DELAY = 1.5  # seconds, before which no bar appears
OPEN_ENDED = "{desc}: {n:,} steps [{elapsed}]"
BOUNDED = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class Progress:
    """It shows in a terminal or a notebook, and never in a file or a pipe. It leaves nothing behind."""

    def __init__(self, shown: bool = False) -> None:
        self._bar = tqdm(delay=DELAY, leave=False, miniters=1, disable=not (shown and _is_watched()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def stage(self, reason: str, total: int | None = None) -> None:
        """Count afresh, up to `total` if that is known."""
        self._bar.n = self._bar.last_print_n = 0
        self._bar.desc, self._bar.postfix = reason, None
        self._bar.total = total
        self._bar.bar_format = BOUNDED if total else OPEN_ENDED

    def expect(self, more: int, note: str = "") -> None:
        """The stage ends after so many more ticks, unless they show that it must go on. `note` says why it did."""
        self._bar.total, self._bar.postfix = self._bar.n + more, note and f"extended: {note}"
        self._bar.bar_format = BOUNDED

    def tick(self, count: int = 1) -> None:
        self._bar.update(count)


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))
