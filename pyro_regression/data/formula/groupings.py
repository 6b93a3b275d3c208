"""A grouping factor: its levels, and which of them each row belongs to."""

import datetime
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.formula.expression import Expression
from pyro_regression.data.formula.frames import Columns, incomplete_rows
from pyro_regression.data.formula.levels import warn_of_merged_ids, without_c
from pyro_regression.data.formula.syntax import Varying
from pyro_regression.data.inputs import as_series
from pyro_regression.data.labels import tidy
from pyro_regression.data.structure import Groups, code_of_unseen

Level = tuple[Any, ...]  # a label for each variable, as in `a:b`


@dataclass(eq=False)
class GroupCoding:
    variables: tuple[Expression, ...]
    varying: list[Varying]  # one for each pair of brackets that names this factor
    parameter: str | None = None  # of the family, in whose formula they stand
    levels: list[Level] | None = None  # those of the training rows

    @property
    def name(self) -> str:
        return ":".join(variable.factor.label for variable in self.variables)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """Of the levels, for results. A pair is joined by a colon, and quoted if that would merge two."""
        assert self.levels is not None
        if len(self.variables) == 1:
            return tuple(label for (label,) in self.levels)
        joined = tuple(":".join(map(str, level)) for level in self.levels)
        return joined if len(set(joined)) == len(joined) else tuple(":".join(map(repr, each)) for each in self.levels)

    def ids(self, frame: Columns, length: int) -> Columns:
        """Each variable's value in each row."""
        return {each.factor.label: as_series(without_c(each(frame)), self.name, length) for each in self.variables}

    def learn(self, ids: Columns) -> np.ndarray:
        """Take the levels that occur in these rows. Returns each row's."""
        codes, self.levels = _factorized(ids)
        for at, (label, column) in enumerate(ids.items()):
            labels = {level[at] for level in self.levels}
            warn_of_merged_ids(label, column, labels)
            _require_one_type(label, labels)
        if len(self.levels) < 2:
            raise ValueError(
                f"{self.name!r} has only one level in these rows, {self.labels[0]!r}, so its effect cannot be told "
                "from the intercept. Drop that term."
            )
        return codes

    def new_codes(self, frame: Columns, length: int, groups: Groups) -> np.ndarray | None:
        """None, where the rows are to have no effects."""
        if groups == "zero":
            return None
        ids = self.ids(frame, length)
        incomplete_rows(ids, drop=False)
        return self._codes(ids, [] if groups == "new" else self.levels or [])

    def known_codes(self, ids: Columns) -> np.ndarray:
        """For other rows to train on."""
        codes = self._codes(ids, self.levels or [])
        require_known(self.name, codes)
        return codes

    def codes_as_unseen(self) -> np.ndarray:
        """What each known level's code would be if it were not."""
        return np.array([code_of_unseen(level) for level in self.levels or ()], float)

    @staticmethod
    def _codes(ids: Columns, levels: list[Level]) -> np.ndarray:
        """Each row's position among `levels`, or else a negative number that stands for its label."""
        codes, found = _factorized(ids)
        known = {level: code for code, level in enumerate(levels)}
        if unseen := [level for level in found if level not in known]:
            for at, label in enumerate(ids):
                _refuse_near_misses(label, {level[at] for level in unseen}, {level[at] for level in known})
        return np.array([known[level] if level in known else code_of_unseen(level) for level in found], float)[codes]


def require_known(name: str, codes: np.ndarray) -> None:
    if (codes < 0).any():
        raise ValueError(
            f"{name!r} has levels that the model was not made with. To fit them, call pr.make_model again; "
            "a fit's own predictions take them as they are."
        )


def _factorized(ids: Columns) -> tuple[np.ndarray, list[Level]]:
    """Each row's code, and the combinations that occur, in order."""
    codes = np.zeros(1, np.int64)
    levels: list[np.ndarray] = []
    for column in ids.values():
        own, labels = pd.factorize(column, sort=True)
        tidied = pd.Series([tidy(label) for label in labels.tolist()], dtype=object).to_numpy()
        codes, pairs = pd.factorize(codes * len(labels) + own, sort=True)
        earlier, last = np.divmod(pairs, max(len(labels), 1))
        levels = [*(each[earlier] for each in levels), tidied[last]]
    return codes, list(zip(*levels, strict=True))


def _require_one_type(name: str, labels: set[Any]) -> None:
    if len(set(map(type, labels))) > 1:
        counts = Counter(map(str, labels))
        if twins := sorted((label for label in labels if counts[str(label)] > 1), key=repr):
            raise ValueError(f"{name!r} holds ids both as text and not, such as {listing(twins, 4)}. Give it one type.")


def _refuse_near_misses(name: str, found: set[Any], known: set[Any]) -> None:
    if not (unseen := found - known):
        return
    spellings = {_spelling(label): label for label in known}
    for label in sorted(unseen, key=repr):
        if (key := _spelling(label)) in spellings:
            raise ValueError(
                f"{name!r} has the level {label!r}, which the fit knows only as {spellings[key]!r}. Write it as the "
                "training data do, or pass groups='new' to treat every level as unseen."
            )


def _spelling(label: Any) -> str:
    """The same for labels that differ only in type, case or surrounding space."""
    if isinstance(label, datetime.date):
        label = pd.Timestamp(label)
    text = str(label).strip().casefold().removesuffix(" 00:00:00").removesuffix(".0")
    return text.lstrip("0") if text.isdigit() else text
