"""The main formula and those of the family's parameters share one X, which holds each of their columns once."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pyro_regression.data.formula.coded_terms import CodedTerms
from pyro_regression.data.formula.frames import Columns
from pyro_regression.data.structure import Submodel, qualified


def offset_column(parameter: str | None) -> str:
    return qualified(parameter, "offset")


def shared_columns(
    designs: Mapping[str | None, CodedTerms], offsets: Columns, with_submodels: bool = True
) -> tuple[pd.DataFrame, dict[str | None, Submodel]]:
    """The main formula's columns come first, and the parameters' offsets last."""
    built = {name: design.build() for name, design in designs.items()}
    matrix, *others = (each.matrix for each in built.values())
    as_numbers = {name: values.to_numpy(float, na_value=np.nan) for name, values in offsets.items()}
    for other in [*others, pd.DataFrame(as_numbers)] if others else []:
        if new := [name for name in other.columns if name not in matrix.columns]:
            matrix = pd.concat([matrix, other[new]], axis=1)

    places = {name: at for at, name in enumerate(matrix.columns)}
    submodels = {}
    for name, (own, terms, spec) in built.items() if with_submodels else ():
        design = designs[name]
        submodels[name] = Submodel(
            columns=[places[column] for column in own.columns],
            terms=terms,
            products=design.products(spec),
            smooths=design.smooths(list(own.columns)),
            has_intercept=design.has_intercept,
            offset=places[offset_column(name)] if offset_column(name) in offsets else None,
        )
    return matrix, submodels
