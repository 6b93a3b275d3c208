"""Save a fit, and load one. Nothing in a file is ever run as code."""

from dataclasses import asdict
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from pyro_regression.families import Family
from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference import Diagnostics
from pyro_regression.results import archive, records
from pyro_regression.results.export import data_tree

if TYPE_CHECKING:
    from pyro_regression.results.fit import Fit


def save(fit: "Fit", path: str | PathLike[str], include_data: bool) -> None:
    record = {
        "model": records.model_record(fit.model),
        "guide": None if _shows_rows(fit) and not include_data else records.guide_record(fit.guide),
        "losses": fit.losses,
        "diagnostics": asdict(fit.diagnostics),
        "estimates": fit.estimates,
        "sample": fit.sample._asdict(),
        "seed": fit.seed,
        "rows": records.rows_record(fit.training_rows()) if include_data else None,
    }
    archive.write(path, data_tree(fit, observed=include_data), record)


def _shows_rows(fit: "Fit") -> bool:
    """With no more rows than coefficients, a full-rank guide differs from the prior exactly in the span of the rows."""
    return isinstance(fit.guide, MultivariateNormal) and fit.model.row_count <= fit.model.coordinates.linear_size


def saved_fields(path: str | PathLike[str], family: Family | None) -> dict[str, Any]:
    """The fields of the `Fit` in a file."""
    try:
        sites, record = archive.read(path)
        model, sample = records.model_from(record["model"], family), record["sample"]
        labels = sample["labels"] and tuple(sample["labels"])
        return {
            "model": model,
            "guide": records.guide_from(record["guide"], model),
            "losses": record["losses"],
            "diagnostics": Diagnostics(**record["diagnostics"]),
            "sites": {"coef": np.empty((*sites[model.sites[0]].shape[:2], 0))} | sites,
            "estimates": record["estimates"],
            "sample": sample | {"labels": labels},
            "seed": record["seed"],
            "rows": record["rows"] and records.rows_from(record["rows"], model, sample["dropped"], labels),
        }
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot load {path}. It is damaged: {error!r}.") from error
