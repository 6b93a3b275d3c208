"""A frame as the variables that a formula reads, before any is coded."""

import pandas as pd

from pyro_regression.data.formula.expression import columns_read
from pyro_regression.data.formula.formula import Formula
from pyro_regression.data.formula.frames import Columns, as_frame, read_columns
from pyro_regression.data.formula.per_row import evaluate, expressions_and_values, require_sources
from pyro_regression.data.inputs import Data


def read_variables(formula: Formula, data: Data, **per_row: Data) -> tuple[Data, pd.DataFrame, Columns]:
    """`data` as a frame, those of its columns that the formula reads, and the vectors in `per_row`.

    The weights are those of the formula, if none are given and the frame has their columns.
    """
    frame = as_frame(data, formula.columns)
    held = set(map(str, frame.columns))
    expressions, given = expressions_and_values(frame, per_row, formula.per_row, formula.sources)
    wanted = {
        name: each
        for name, each in expressions.items()
        if per_row.get(name) is not None or (name == "weights" and held.issuperset(each.columns))
    }
    require_sources(frame, wanted)
    names = [name for name in formula.columns if name in held]
    columns = read_columns(frame, dict.fromkeys([*names, *columns_read(wanted.values())]))
    variables = pd.DataFrame(columns, pd.RangeIndex(len(frame)), copy=False)
    return frame, variables, given | evaluate(wanted, columns, len(frame))
