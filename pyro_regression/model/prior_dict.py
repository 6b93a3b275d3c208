"""Read the `prior` argument: which prior applies to which columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data.tables import Table
from pyro_regression.model.specification import PriorSpec
from pyro_regression.priors import Flat, Horseshoe, Normal, Prior, from_pyro, numbers

MOST_NAMED = 3  # terms in one label


class Assignment(NamedTuple):
    name: str | None  # the term or column that the user named, or None for all the rest
    prior: Prior
    columns: list[int]
    is_smooth: bool = False  # whether they are a spline's penalised columns, which come scaled as their prior needs

    @property
    def is_scaled_to_data(self) -> bool:
        return isinstance(self.prior.scale, str | None) and not isinstance(self.prior, Flat) and not self.is_smooth

    @property
    def has_default_slab(self) -> bool:
        return isinstance(self.prior, Horseshoe) and self.prior.slab is None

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


def label_of(members: Sequence[Assignment]) -> str:
    names = [each.name or "other coef" for each in members]
    return ", ".join(names) if len(names) <= MOST_NAMED else f"{names[0]} and {len(names) - 1:,} more"


def assignments(spec: PriorSpec, table: Table) -> list[Assignment]:
    """A prior that names a smooth applies to its penalised columns. Any other leaves them their learned scale."""
    written = _as_written(spec, table)
    term_of = {at: term for term, columns in table.terms.items() for at in columns}
    smooths = []
    for name, columns in table.smooths.items():
        prior = next((each.prior for each in written if each.name == term_of[columns[0]]), Normal())
        if prior.scale is None and not isinstance(prior, Flat):
            prior = replace(prior, scale="learn")  # type: ignore[type-var]
        smooths.append(Assignment(name, prior, columns, is_smooth=True))

    penalized = {at for each in smooths for at in each.columns}
    smooth_terms = {term_of[at] for at in penalized}
    others = [
        Assignment(name, Normal() if name in smooth_terms else prior, [at for at in columns if at not in penalized])
        for name, prior, columns, _ in written
    ]
    return [each for each in (*others, *smooths) if each.columns]


def _as_written(spec: PriorSpec, table: Table) -> list[Assignment]:
    """In a dict, the key ... stands for all the columns that it does not name."""
    given: dict[Any, Any] = dict(spec) if isinstance(spec, Mapping) else {...: Normal() if spec is None else spec}
    of_the_rest = _checked(given.pop(..., Normal()))
    known = table.columns_by_name
    priors = dict(zip(known_names(given, table, "prior"), given.values(), strict=True))
    owners: dict[int, str] = {}
    for name in sorted(priors, key=lambda name: len(known[name])):  # a column's own prior beats its term's
        for column in known[name]:
            owners.setdefault(column, name)
    found = [
        Assignment(name, _checked(prior), [column for column in known[name] if owners[column] == name])
        for name, prior in priors.items()
    ]
    rest = [column for column in range(len(table.names)) if column not in owners]
    return [*found, Assignment(None, of_the_rest, rest)]


def known_names(names: Collection[object], table: Table, argument: str) -> list[str]:
    """Of columns or terms, as the table spells them."""
    if not names:
        return []
    known = table.columns_by_name
    spellings = {_spelling(name): name for name in known if table.terms}  # a formula is tidied when it is read
    found = [name if name in known else spellings.get(_spelling(name), name) for name in names]
    if unknown := [name for name in found if str(name) not in known]:
        advice = (
            " The intercept's prior goes in intercept_prior, and the key for all other columns is a bare ..."
            if argument == "prior"
            else ""
        )
        raise ValueError(
            f"{argument} names {listing(unknown)}, which matches no column. "
            f"The valid names are {listing(known, 50)}.{advice}"
        )
    return list(map(str, found))


def _spelling(name: object) -> str:
    return str(name).replace(" ", "").replace('"', "'")


def _checked(prior: object) -> Prior:
    if not isinstance(ours := from_pyro(prior), Prior):
        raise TypeError(
            "prior must be pr.Normal(), pr.Laplace(), pr.StudentT(df), pr.Horseshoe() or pr.Flat(); Pyro's Normal, "
            f"Laplace, StudentT or Cauchy; or a dict of them. It is {prior!r}."
        )
    return ours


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
