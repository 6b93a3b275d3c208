"""Bring the record of an older file up to today's format, one version at a time."""

from collections.abc import Callable
from typing import Any

Record = dict[str, Any]


def _from_format_1(record: Record) -> Record:
    model = record["model"]
    if model["formula"] is not None:
        from pyro_regression.data.formula.migration import from_format_1  # formulaic is slow to import

        model = model | {"formula": from_format_1(model["formula"])}
    return record | {"model": model}


_MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _from_format_1}

FORMAT = max(_MIGRATIONS) + 1


def migrated(record: Record, version: int) -> Record:
    for older in range(version, FORMAT):
        record = _MIGRATIONS[older](record)
    return record
