"""Read the `prior` argument: which prior applies to which columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data.tables import Table
from pyro_regression.model.specification import PriorSpec
from pyro_regression.priors import Flat, Normal, Prior, numbers


class Assignment(NamedTuple):
    name: str | None  # the term or column that the user named, or None for all the rest
    prior: Prior
    columns: list[int]

    @property
    def is_scaled_to_data(self) -> bool:
        return isinstance(self.prior.scale, str | None) and not isinstance(self.prior, Flat)

    @property
    def is_neutral(self) -> bool:
        """Whether it applies in the neutral coding. A prior with a scale or loc of the user's stays as it is written,
        and so does a Laplace prior, whose zeros are those of the reported coefficients.
        """
        return self.is_scaled_to_data and isinstance(self.prior, Normal) and not numbers(self.prior.loc, "loc").any()

    def without(self, column: int | None) -> "Assignment":
        if column not in self.columns:
            return self
        return self._replace(prior=replace(self.prior, loc=0.0), columns=[at for at in self.columns if at != column])  # type: ignore[type-var]


def assignments(spec: PriorSpec, table: Table) -> list[Assignment]:
    everything = list(range(len(table.names)))
    if not isinstance(spec, Mapping):
        prior = _checked(Normal() if spec is None else spec)
        return [Assignment(None, prior, everything)] if everything else []
    known = table.groups
    spellings = {_spelling(name): name for name in known if table.terms}  # a formula is tidied when it is read
    spec = {name if name in known else spellings.get(_spelling(name), name): spec[name] for name in spec}
    if unknown := [name for name in spec if str(name) not in known]:
        raise ValueError(
            f"prior names {listing(unknown)}, which matches no column. The valid names are {listing(known, 50)}. "
            "The intercept's prior goes in intercept_prior."
        )
    owners: dict[int, Any] = {}
    for name in sorted(spec, key=lambda name: len(known[str(name)])):  # a column's own prior beats its term's
        for column in known[str(name)]:
            owners.setdefault(column, name)
    found = [
        Assignment(str(name), _checked(prior), [column for column in known[str(name)] if owners[column] == name])
        for name, prior in spec.items()
    ]
    found.append(Assignment(None, Normal(), [column for column in everything if column not in owners]))
    return [each for each in found if each.columns]


def _spelling(name: object) -> str:
    return str(name).replace(" ", "").replace('"', "'")


def _checked(prior: object) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be pr.Normal(), pr.Laplace(), pr.Flat() or a dict of them, not {prior!r}.")
    return prior


def per_column(values: Any, names: list[str], like: Tensor, what: str) -> Tensor:
    """A prior's loc or scale, with an entry for each of `names`."""
    if isinstance(values, pd.Series) and (values.index.dtype.kind != "i" or set(names) <= set(map(str, values.index))):
        values = values.rename(str)
        if absent := [name for name in names if name not in values.index]:
            raise ValueError(f"The prior's {what} is labelled, but has no entry for {listing(absent)}.")
        values = values[names]
    array = numbers(values, what)
    if array.shape not in ((), (len(names),)):
        raise ValueError(f"The prior's {what} has shape {array.shape}, but there are {len(names)} columns for it.")
    return like.new_tensor(array).expand(len(names))
