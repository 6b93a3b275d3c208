"""The rest of a fit as plain records: its diagnostics and rows.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from pyro_regression.data import Rows
from pyro_regression.data.tables import Table, is_numeric
from pyro_regression.hardware import CPU
from pyro_regression.inference import Diagnostics
from pyro_regression.model import Model
from pyro_regression.results.io.migrations import Record
from pyro_regression.results.result import Sample

# Each key in a file, and what the code calls it.
_DIAGNOSTICS = {
    key: key
    for key in (
        *("guide", "method", "converged", "steps", "device"),
        *("guide_error", "narrowing", "r_hat", "ess", "divergences", "passes"),
    )
}


def diagnostics_record(diagnostics: Diagnostics) -> Record:
    return {key: getattr(diagnostics, name) for key, name in _DIAGNOSTICS.items()}


def diagnostics_from(record: Record) -> Diagnostics:
    return Diagnostics(**{name: record[key] for key, name in _DIAGNOSTICS.items()})


def sample_record(sample: Sample) -> Record:
    return {
        "size": sample.size,
        "dropped": sample.dropped,
        "labels": sample.labels,
        "weight": sample.weight,
        "censored": sample.censored,
    }


def sample_from(record: Record) -> Sample:
    return Sample(
        record["size"],
        record["dropped"],
        record["labels"] and tuple(record["labels"]),
        record["weight"],
        record["censored"] and tuple(record["censored"]),
    )


def rows_record(rows: Rows) -> Record:
    frame = rows.table.frame
    return {
        "X": rows.block(CPU).X,
        "vectors": rows.vectors,
        "origins": rows.origins,
        "terms": rows.table.terms,
        "frame": None if frame is None else {name: _column_record(column) for name, column in frame.items()},
    }


def rows_from(record: Record, model: Model, sample: Sample) -> Rows:
    table = Table(record["X"], model.columns, model.named, terms=record["terms"], origins=record["origins"])
    table = replace(table, groupings=tuple(model.groupings))
    if record["frame"] is not None:
        table = replace(table, frame=pd.DataFrame({name: _column_from(each) for name, each in record["frame"].items()}))
    vectors = {name: torch.from_numpy(values) for name, values in record["vectors"].items()}
    return Rows(table, vectors, model.family.labels or sample.labels, dropped=sample.dropped)


def _column_record(column: pd.Series) -> Record:
    if is_numeric(column):
        return {"values": column.to_numpy()}
    coded = pd.Categorical(column).remove_unused_categories()
    return {"codes": coded.codes, "levels": coded.categories.tolist()}


def _column_from(record: Record) -> Any:
    return record["values"] if "values" in record else pd.Categorical.from_codes(record["codes"], record["levels"])
