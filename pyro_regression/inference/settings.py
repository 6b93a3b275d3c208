"""The runner's options, checked before any work."""

import math
from dataclasses import dataclass
from numbers import Integral

import pyro

from pyro_regression import randomness
from pyro_regression.data import Rows, Source
from pyro_regression.families import Family

LARGEST_SIDE = 2000  # of the smaller of rows and columns, for the correction and the check of a stochastic run
LARGEST_FACTOR = 100_000_000  # for data that are not already a dense matrix at least that large


@dataclass(frozen=True, kw_only=True)
class Settings:
    correct: bool = False
    draws: int = 4000
    seed: int | None = None
    progress: bool = True
    optim: "pyro.optim.PyroOptim | None" = None
    num_steps: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        for name, least in {"draws": 1, "seed": 0, "num_steps": 1, "batch_size": 1}.items():
            value = getattr(self, name)
            if (value is not None or name == "draws") and not (isinstance(value, Integral) and int(value) >= least):
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
        if self.optim is None and self.batch_size is not None:
            raise ValueError(
                "batch_size needs optim=, such as pyro.optim.Adam({'lr': 0.01}); natural steps use all rows."
            )
        if self.optim is not None and not isinstance(self.optim, pyro.optim.PyroOptim):
            raise TypeError(
                f"optim must be from pyro.optim, such as pyro.optim.Adam({{'lr': 0.01}}), not {self.optim!r}."
            )
        if self.optim is not None and self.correct:
            raise ValueError("correct=True starts from the natural-gradient optimum; leave out optim, or correct.")

    def seed_or_fresh(self) -> int:
        return randomness.fresh_seed() if self.seed is None else int(self.seed)

    def check_size(self, rows: Source, family: Family) -> None:
        width, classes = len(rows.names), len(family.predictors) if family.has_predictor_per_class else 1
        if self.optim is not None and not isinstance(rows, Rows):
            raise ValueError("optim= draws minibatches from rows in memory; streams and shards take natural steps.")
        if (rows.is_sparse or not isinstance(rows, Rows)) and width * min(width, len(rows)) > LARGEST_FACTOR:
            raise ValueError(
                f"{len(rows):,} rows of {width:,} columns need a dense matrix of the columns times the smaller of the "
                f"two, which is over the limit of {LARGEST_FACTOR:,} numbers. Use fewer columns."
            )
        self.check_shape(len(rows), width)
        side = classes * min(len(rows), width + 1)
        most = LARGEST_SIDE if self.correct else math.isqrt(LARGEST_FACTOR)
        if classes > 1 and side > most:
            raise ValueError(
                f"Each of {classes} classes beside the baseline has {width + 1:,} coefficients, or if those are fewer "
                f"{len(rows):,} rows. That makes {side:,}, but the limit is {LARGEST_SIDE:,} under guide='auto' and "
                f"{math.isqrt(LARGEST_FACTOR):,} under the others. Merge rare classes, or use fewer columns."
            )

    def check_shape(self, length: int, width: int) -> None:
        """The limit that a formula can be held to before its design is built."""
        if self.correct and min(length, width) > LARGEST_SIDE:
            raise ValueError(
                f"The data have {length:,} rows and {width:,} columns, but guide='auto' needs one of the "
                f"two to be at most {LARGEST_SIDE:,}. The guides 'delta' and 'normal' have no such limit, and "
                "pr.run_svi can train them on minibatches with optim= and batch_size=."
            )


def is_large(rows: Source) -> bool:
    return min(len(rows), len(rows.names)) > LARGEST_SIDE
