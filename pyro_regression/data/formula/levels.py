"""The levels of a categorical factor, with an error for text that was not meant as levels."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from pyro_regression.alerts import listing, warn
from pyro_regression.data.formula.frames import LARGEST_EXACT
from pyro_regression.data.formula.syntax import Factor
from pyro_regression.data.labels import tidy
from pyro_regression.data.tables import kind_of

MOST_LEVELS = 5000
MOST_NUMBERS = 20  # that text can hold and still be taken for levels
MOST_DATES = 2  # likewise; for so few, levels and a trend are the same model
MOSTLY = 0.8  # leaves room for a stray word

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",  # 2021-03-31
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2])|{_MONTH}[-/]{_YEAR}",  # 2021-03, 3/2021
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d",  # 31.03.2021, 3/31/21
    rf"{_DAY}[- /]?{_MONTH_NAME}[-, /]*(?:{_YEAR}|\d\d)",  # 31 March 2021, 31MAR21
    rf"{_MONTH_NAME}[- ](?:{_DAY}(?:st|nd|rd|th)?[-, ]+)?{_YEAR}",  # March 31, 2021, Mar 2021
)
_DATE = re.compile(rf"(?:[a-z]{{3,9}},? )??(?:{'|'.join(_DATE_FORMS)})(?:[T, ]+\d\d?:\d\d.*)?", re.IGNORECASE)


class Categories(NamedTuple):
    """What `C` returns."""

    data: Any
    contrasts: Any = None
    levels: Any = None


def without_c(value: Any) -> Any:
    return value.data if isinstance(value, Categories) else value


def learn_levels(factor: Factor, column: pd.Series, asked: Categories | None) -> list[Any]:
    """`asked` is the call of `C`, if there was one."""
    label, kind = factor.label, kind_of(column)
    if asked is None and kind not in ("string", "categorical"):
        raise TypeError(
            f"{label!r} holds {kind} values, which are neither numbers nor text. "
            f"Convert them to numbers, or write C({label}) to treat each as a level."
        )
    if asked is not None and asked.levels is not None:
        return list(map(tidy, asked.levels))
    levels = list(map(tidy, pd.Categorical(column.dropna().unique()).remove_unused_categories().categories))
    is_bare_text = kind == "string" and factor.code.isidentifier()
    if is_bare_text and len(levels) > MOST_DATES and _are_mostly_dates(levels):
        raise ValueError(
            f"{label!r} holds dates as text, such as {listing(levels[:2])}, so each of the {len(levels):,} would get a "
            "column of its own. For a trend, convert it with pd.to_datetime and then to a number, such as the days "
            f"since a start. For a level per date, write C({label})."
        )
    if len(levels) > MOST_LEVELS or (asked is None and len(levels) > MOST_NUMBERS and _are_mostly_numbers(levels)):
        raise ValueError(
            f"{label!r} would become a column for each of its {len(levels):,} levels, such as {listing(levels, 3)}. "
            f"If it holds numbers, convert it with pd.to_numeric. C({label}) takes up to {MOST_LEVELS:,} levels, "
            f"and (1 | {label}) any number."
        )
    warn_of_merged_ids(label, column, levels)
    return levels


def warn_of_merged_ids(label: str, column: pd.Series, levels: Iterable[Any]) -> None:
    if kind_of(column) == "floating" and any(abs(level) > LARGEST_EXACT for level in levels):
        warn(
            f"{label!r} holds floats too large to tell neighbouring whole numbers apart, so identifiers may have "
            "merged. Read that column as text, or with dtype='Int64', which allows missing values."
        )


def _are_mostly_dates(levels: list[str]) -> bool:
    written = [level.strip() for level in levels[:MOST_LEVELS] if any(map(str.isdigit, level))]
    dates = sum(_DATE.fullmatch(level) is not None for level in written)
    return dates > MOST_DATES and dates > MOSTLY * len(written)


def _are_mostly_numbers(levels: list[Any]) -> bool:
    """As in a numeric column that one stray word turned into text."""
    text = pd.Series([level if isinstance(level, str) else "" for level in levels]).str.replace(",", "")
    return bool(pd.to_numeric(text, errors="coerce").notna().mean() > MOSTLY)
