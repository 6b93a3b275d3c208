"""Bring the record of an older file up to today's format, one version at a time. These work on plain records only."""

from collections.abc import Callable
from typing import Any

import numpy as np

Record = dict[str, Any]


def _from_format_1(record: Record) -> Record:
    """Format 1 held one intercept, one coefficient prior and at most one learned scale, where format 2 holds terms."""
    old = record["model"]
    model = {key: old[key] for key in ("fixed", "named", "row_count", "has_offset", "dtype")}
    model["family"] = {"name": old["family"], "link": old["link"], "base": None, "classes": None}
    model["columns"] = old["features"]
    model["predictors"] = [
        {"name": None, "position": 0, "columns": len(old["features"]), "offset": None, "is_class": False}
    ]
    model["typical_information"] = 1.0  # only several linear predictors read it
    starts = old["coordinates"]["start"]
    hyperparameters = {
        name: {"name": name, "label": None, "prior": prior, "start": np.asarray(start), "is_site": True}
        for (name, prior), start in zip(old["hyperpriors"].items(), starts, strict=True)
    }
    scale, bounded = hyperparameters.pop("prior_scale", None), hyperparameters.pop("intercept", None)
    model["free"] = list(hyperparameters.values())
    terms = [*_intercept_from_format_1(old, bounded), _coefficients_from_format_1(old, scale)]
    model["terms"] = [term | {"predictor": 0} for term in terms]
    model["description"] = old["description"]
    model["baselines"] = {}
    model["formula"] = None
    if old["formula"] is not None:
        from pyro_regression.data.formula.migration import from_format_1  # formulaic is slow to import

        model["formula"] = from_format_1(old["formula"])

    guide = record["guide"]
    if guide is not None:
        keys = {"log_outer": "log_scale", "inner": "triangle", "tail": "hyper_columns", "basis": "span"}
        guide = guide | {"state": {keys.get(key, key): value for key, value in guide["state"].items()}}
    sample = record["sample"] | {"weight": None, "censored": None}
    return record | {"model": model, "guide": guide, "sample": sample, "draws": {}}


def _intercept_from_format_1(model: Record, bounded: Record | None) -> list[Record]:
    if bounded is not None:
        return [{"term": "bounded intercept", "hyperparameter": bounded}]
    if (density := model["intercept_prior"]) is None:
        return []
    if "kinds" in density:
        (kind,) = density["kinds"]
        density = {"kind": kind, "loc": density["loc"], "scale": density["scale"], "learned": None}
    coordinates = model["coordinates"]
    place = {"centre": coordinates["centre"], "level": coordinates["level"], "unit": coordinates["unit"][:1]}
    return [{"term": "intercept", "density": density, "anchor": model["anchor"], "follows": [], **place}]


def _coefficients_from_format_1(model: Record, scale: Record | None) -> Record:
    prior, groups = model["coef_prior"], []
    for kind, is_of_kind in prior["kinds"].items():
        for learned, is_chosen in [(None, ~prior["learned"]), ("prior_scale", prior["learned"])]:
            if len(at := np.flatnonzero(is_of_kind & is_chosen)):
                density = {"kind": kind, "loc": prior["loc"][at], "scale": prior["scale"][at], "learned": learned}
                groups.append({"columns": at, "density": density})
    unit = model["coordinates"]["unit"]
    return {
        "term": "coefficients",
        "features": model["features"],
        "groups": groups,
        "scales": [] if scale is None else [scale],
        "recoding": None,
        "following": None,
        "level": np.zeros(()),
        "centre": model["coordinates"]["centre"],
        "unit": unit[len(unit) - len(model["features"]) :],
    }


_MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _from_format_1}

FORMAT = max(_MIGRATIONS) + 1


def migrated(record: Record, version: int) -> Record:
    for older in range(version, FORMAT):
        record = _MIGRATIONS[older](record)
    return record
