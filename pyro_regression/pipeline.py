"""The steps that every public call shares: read the data, place them, and run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pyro_regression.alerts import caller_scope
from pyro_regression.data import Data, Rows, Source, read_rows
from pyro_regression.data.inputs import Missing
from pyro_regression.data.shards import Shard, join_group, together
from pyro_regression.data.source import NoRows
from pyro_regression.data.streams import Stream, is_stream
from pyro_regression.data.tables import as_table
from pyro_regression.families import Family
from pyro_regression.guides import make_guide
from pyro_regression.hardware import CPU
from pyro_regression.inference import Built, Outcome, Settings, default_model, train
from pyro_regression.inference.placement import Placed, working_on
from pyro_regression.model import Model, Sites, Specification
from pyro_regression.randomness import derived_seed
from pyro_regression.results import Fit, Sample
from pyro_regression.tensors import moved
from pyro_regression.workspace import THREADED_NUMBERS, workspace

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula


@dataclass(frozen=True)
class Inputs:
    """The data arguments of a public call, as the user gave them."""

    X: Data
    y: Data
    per_row: dict[str, Data]  # the weights, offset, trials and censoring
    missing: Missing

    @classmethod
    def of(cls, X: Data, y: Data, data: Data, missing: Missing, **per_row: Data) -> "Inputs":
        """A formula's frame may come second, or as `data`."""
        if isinstance(y, str):
            raise TypeError(f"y is the text {y!r}. Pass its values, or a formula and then a frame: ('y ~ x', frame).")
        if data is None:
            return cls(X, y, per_row, missing)
        if not isinstance(X, str):
            raise TypeError("data= is the frame of a formula, as in ('y ~ x', data=frame). With X and y, leave it out.")
        if y is not None:
            raise TypeError("The formula's frame is given both after it and as data=; drop one of the two.")
        return cls(X, data, per_row, missing)

    def formula_of(self, model: Model) -> "Formula | None":
        """The model's own, unless these are the X and y that it would build."""
        formula, is_of_a_matrix = model.formula, model.formula is not None and model.formula.is_of_a_matrix
        if isinstance(self.X, str) and (formula is None or formula.text != self.X):
            raise ValueError(f"The model was not made from the formula {self.X!r}; call pr.make_model with it first.")
        is_a_frame = self.y is None and not is_stream(self.X)
        return formula if is_of_a_matrix or isinstance(self.X, str) or is_a_frame else None

    def formula(self, family: Family, fit_intercept: bool) -> "Formula | None":
        """X and y get one too, if a parameter's formula needs to name their columns."""
        if not isinstance(self.X, str) and not family.formulas:
            return None
        from pyro_regression.data.formula import Formula  # formulaic is slow to import

        text, frame = self._text_and_frame
        formula = Formula.of(text, family.formulas, frame, caller_scope(), **self.per_row)
        formula.has_intercept = (formula.has_intercept and fit_intercept) or family.has_cutpoints
        formula.is_of_a_matrix = not isinstance(self.X, str)
        return formula

    def rows(self, formula: "Formula | None", family: Family, settings: Settings) -> Rows:
        with workspace(0):
            if formula is None:
                return family.check(read_rows(as_table(self.X), self.y, self.missing, **self.per_row))
            frame = self._text_and_frame[1] if isinstance(self.X, str) or formula.is_of_a_matrix else self.X
            rows = formula.training_rows(frame, self.missing, settings.check_shape, **self.per_row)
            if formula.is_of_a_matrix:
                rows = replace(rows, table=replace(rows.table, named=as_table(self.X).named))
            return family.check(rows)

    @cached_property
    def _text_and_frame(self) -> tuple[str, Data]:
        from pyro_regression.data.formula import formula_and_frame

        return (self.X, self.y) if isinstance(self.X, str) else formula_and_frame(self.X, self.y)

    def source(
        self, formula: "Formula | None", family: Family, settings: Settings, may_be_empty: bool
    ) -> Source | None:
        """Rows in memory, or a stream. A rank's share may be empty, and is then None."""
        if may_be_empty and formula is not None:
            raise ValueError("A formula's levels and knots need all the rows in one place; give each rank a matrix.")
        try:
            if formula is not None or not is_stream(self.X, self.y):
                return self.rows(formula, family, settings)
            if self.y is not None or any(values is not None for values in self.per_row.values()):
                raise TypeError("With a source of blocks, y and the other vectors go in each block.")
            with workspace(THREADED_NUMBERS):
                return Stream(self.X, self.missing, family.check)
        except NoRows:
            if may_be_empty:
                return None
            raise


def on_every_rank(distributed: bool, device: str | torch.device = "cpu") -> AbstractContextManager[None]:
    """Around the checks of a call's arguments, so that one rank's error is every rank's."""
    if not distributed:
        return nullcontext()
    join_group(wants_gpu=str(device) != "cpu")
    return together()


def shared(own: Source | None, distributed: bool, settings: Settings, *options: object) -> tuple[Source, Settings]:
    """All the ranks' rows, and settings with one seed and one progress bar."""
    if distributed:
        own = Shard(own, [replace(settings, seed=None, progress=False), *options])
        seed = own.agreed(settings.seed_or_fresh())
        settings = replace(settings, seed=seed, progress=settings.progress and not torch.distributed.get_rank())
    assert own is not None
    return own, settings


def fit_rows(spec: Specification, rows: Source, guide: str, settings: Settings, device: str | torch.device) -> Fit:
    with working_on(rows):
        placed = Placed.of(rows, device, spec.family, spec.dtype)
        built = default_model(spec, placed.distinct, placed.moments, rows.table.device)
        return run(built, make_guide(built.model, guide), placed, settings)


def run(built: Built, guide: Callable[..., Any], placed: Placed, settings: Settings) -> Fit:
    model = built.model
    # With the user's seed alone, two fits would share their noise, and a difference of their draws would have none.
    work = placed.distinct.counted().digest(), model.digest(), type(guide).__name__
    seed = derived_seed(settings.seed_or_fresh(), *work)
    outcome = train(built, guide, placed.distinct, placed.moments, replace(settings, seed=seed))
    return as_fit(model, guide, outcome, placed.given, placed.moments.count, seed)


def as_fit(
    model: Model, guide: Callable[..., Any] | None, outcome: Outcome, rows: Source | None, weight: float, seed: int
) -> Fit:
    """`weight` is that of all the rows."""
    draws = moved(outcome.draws, CPU)
    derived = moved(model, CPU).layout.derived(draws) if model.layout.groups else {}
    estimates = outcome.estimates | {name: values.mean() for name, values in derived.items()}
    return Fit(
        model=model,
        guide=guide,
        losses=np.array(outcome.losses),
        diagnostics=outcome.diagnostics,
        sites=_as_arrays(draws | derived),
        estimates=_as_arrays(estimates),
        sample_stats=_as_arrays(outcome.stats or {}),
        sample=Sample(model.row_count, 0, None) if rows is None else _sample(model, rows, weight),
        seed=derived_seed(seed, "predictions"),
        rows=rows.kept() if isinstance(rows, Rows) else None,
    )


def _sample(model: Model, rows: Source, weight: float) -> Sample:
    sides = rows.vectors.get("censored") if isinstance(rows, Rows) else None
    censored = None if sides is None else (int((sides > 0).sum()), int((sides < 0).sum()))
    labels = None if model.family.labels else rows.labels
    return Sample(len(rows), rows.dropped, labels, weight if "weights" in rows.given else None, censored)


def _as_arrays(sites: Sites) -> dict[str, np.ndarray]:
    return {name: site.cpu().numpy() for name, site in sites.items()}
