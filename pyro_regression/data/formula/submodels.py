"""The main formula and those of the family's parameters share one X, which holds each of their columns once."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pyro_regression.data.formula.coded_terms import Built, CodedTerms
from pyro_regression.data.formula.frames import Columns
from pyro_regression.data.structure import Submodel, qualified


def offset_column(parameter: str | None) -> str:
    return qualified(parameter, "offset")


def shared_columns(built: Mapping[str | None, Built], offsets: Columns) -> pd.DataFrame:
    """The main formula's columns come first, and the parameters' offsets last."""
    matrix, *others = (each.matrix for each in built.values())
    if offsets:
        others.append(pd.DataFrame({name: x.to_numpy(float, na_value=np.nan) for name, x in offsets.items()}))
    for other in others:
        if new := [name for name in other.columns if name not in matrix.columns]:
            matrix = pd.concat([matrix, other[new]], axis=1)
    return matrix


def submodels_in(
    matrix: pd.DataFrame, designs: Mapping[str | None, CodedTerms], built: Mapping[str | None, Built], offsets: Columns
) -> dict[str | None, Submodel]:
    """Which of the shared columns each formula has, and what they stand for."""
    places = {name: at for at, name in enumerate(matrix.columns)}
    submodels = {}
    for name, design in designs.items():
        own, terms, spec = built[name]
        submodels[name] = Submodel(
            columns=[places[column] for column in own.columns],
            terms=terms,
            products=design.products(spec),
            smooths=design.smooths(list(own.columns)),
            has_intercept=design.has_intercept,
            offset=places[offset_column(name)] if offset_column(name) in offsets else None,
        )
    return submodels
