"""Save a fit, and load one. Nothing in a file is ever run as code."""

from os import PathLike
from typing import Any

import numpy as np
import torch

from pyro_regression.families import Family
from pyro_regression.guides import MultivariateNormal
from pyro_regression.hardware import CPU
from pyro_regression.results.io import archive, records
from pyro_regression.results.io.export import data_tree, sites_from
from pyro_regression.results.io.guide_records import guide_from, guide_record
from pyro_regression.results.io.model_records import model_from, model_record
from pyro_regression.results.result import Result


def save(fit: Result, path: str | PathLike[str], include_data: bool) -> None:
    record = {
        "model": model_record(fit.model),
        "guide": guide_record(fit.guide) if include_data or not _guide_shows_rows(fit) else None,
        "losses": fit.losses,
        "diagnostics": records.diagnostics_record(fit.diagnostics),
        "estimates": fit.estimates,
        "sample": records.sample_record(fit.sample),
        "seed": fit.seed,
        "rows": records.rows_record(fit.training_rows()) if include_data else None,
        "draws": _unexported_draws(fit),
    }
    archive.write(path, data_tree(fit, observed=include_data), record)


def _unexported_draws(fit: Result) -> dict[str, np.ndarray]:
    """ArviZ gets only the reported sites, and only those draws that have group effects."""
    layout, joint = fit.model.layout, fit.joint_sites
    exported = {each.name for each in (*layout.reported, *(term.effects for term in layout.groups))}
    return {
        name: x for name, x in fit.sites.items() if x.size and (name not in exported or x.shape != joint[name].shape)
    }


def _guide_shows_rows(fit: Result) -> bool:
    """With fewer distinct rows than coefficients, a full-rank guide differs from the prior exactly in their span.

    With group effects, a Normal guide holds the sums over each level's rows.
    """
    size = max(len(term.features) for term in fit.model.layout.coefficients) + int(fit.model.has_intercept)
    if fit.model.layout.groups:
        return not fit.is_point
    if not isinstance(fit.guide, MultivariateNormal):
        return False
    if fit.model.row_count < size or fit.rows is None:
        return fit.model.row_count < size
    projection = torch.from_numpy(np.random.default_rng(0).random(len(fit.model.columns)))
    distinct: set[float] = set()
    for block in fit.rows.counted().blocks(CPU):
        distinct.update((block.X * projection).sum(1).unique().tolist())
        if len(distinct) >= size:
            return False
    return True


def saved_fields(path: str | PathLike[str], family: Family | None) -> dict[str, Any]:
    """The fields of the `Result` in a file."""
    try:
        drawn, record = archive.read(path)
        model = model_from(record["model"], family)
        sample = records.sample_from(record["sample"])
        return {
            "model": model,
            "guide": guide_from(record["guide"], model),
            "losses": record["losses"],
            "diagnostics": records.diagnostics_from(record["diagnostics"]),
            "sites": sites_from(drawn["posterior"], model) | record["draws"],
            "estimates": record["estimates"],
            "sample_stats": drawn["sample_stats"],
            "sample": sample,
            "seed": record["seed"],
            "rows": record["rows"] and records.rows_from(record["rows"], model, sample),
        }
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot load {path}. It is damaged: {error!r}.") from error
