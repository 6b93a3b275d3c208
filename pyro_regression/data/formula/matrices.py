"""X and y as a formula and its frame, so that the formula of a family's parameter can name the columns of X."""

import pandas as pd

from pyro_regression.data.formula.syntax import alias, quoted
from pyro_regression.data.inputs import Data, as_series, require_one_index
from pyro_regression.data.streams import is_stream
from pyro_regression.data.tables import as_table, is_sparse


def formula_and_frame(X: Data, y: Data) -> tuple[str, pd.DataFrame]:
    if is_stream(X, y) or is_sparse(X):
        raise TypeError("A formula for a family's parameter needs dense rows in memory, not blocks or a sparse X.")
    if y is None:
        raise TypeError("y is missing: pass the response after X.")
    require_one_index(X=X, y=y)
    frame = as_table(X).as_frame()
    terms = [alias(name) if "`" in name else quoted(alias(name)) for name in frame.columns]
    response = "y"
    while response in frame.columns:
        response += "_"
    frame[response] = as_series(y, "y", len(frame)).array
    return f"{response} ~ {' + '.join(terms) or 1}", frame
