"""A model, a guide and training rows as plain records: dicts, lists, numbers, text and arrays.

These records are the saved format. Changing one needs a new format version, and a migration.
"""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.data import Rows
from pyro_regression.data.tables import Table, is_numeric
from pyro_regression.families import FAMILIES, Family
from pyro_regression.guides import GUIDES, Guide
from pyro_regression.hardware import CPU, choose_dtype
from pyro_regression.model import Model
from pyro_regression.model.coordinates import Coordinates, unconstraining
from pyro_regression.model.site_priors import AnyDistribution, LocationScale
from pyro_regression.numerics import moved
from pyro_regression.priors import Flat, Laplace, Normal, Prior

Record = dict[str, Any]

_PRIORS: dict[str, type[Prior]] = {kind.__name__: kind for kind in (Normal, Laplace, Flat)}
_NAMES = (
    "Beta Cauchy Chi2 Exponential Gamma Gumbel HalfCauchy HalfNormal InverseGamma Laplace LogNormal Logistic Normal"
)
_DISTRIBUTIONS = {name: getattr(dist, name) for name in [*_NAMES.split(), "Pareto", "StudentT", "Uniform", "Weibull"]}


def model_record(model: Model) -> Record:
    family, coordinates, intercept = model.family, model.coordinates, model.intercept_prior
    names = {kind: name for name, kind in FAMILIES.items()}
    formula = None
    if model.formula is not None:
        from pyro_regression.data.formula.record import formula_record

        formula = formula_record(model.formula)
    return {
        "family": names.get(type(family), type(family).__name__),
        "link": family.link,
        "fixed": model.fixed,
        "features": list(model.features),
        "named": model.named,
        "formula": formula,
        "coef_prior": _prior_record(model.coef_prior),
        "intercept_prior": None if intercept is None else _prior_record(intercept),
        "anchor": model.anchor,
        "hyperpriors": {name: _distribution_record(prior) for name, prior in model.hyperpriors.items()},
        "coordinates": {name: getattr(coordinates, name) for name in ("level", "centre", "unit", "start")},
        "row_count": model.row_count,
        "has_offset": model.has_offset,
        "description": model.description,
        "dtype": str(model.dtype).removeprefix("torch."),
    }


def model_from(record: Record, family: Family | None) -> Model:
    formula = None
    if record["formula"] is not None:
        from pyro_regression.data.formula.record import formula_from

        formula = formula_from(record["formula"])
    hyperpriors = {name: _distribution_from(prior) for name, prior in record["hyperpriors"].items()}
    intercept = None if record["intercept_prior"] is None else _prior_from(record["intercept_prior"])
    transforms = {name: unconstraining(prior) for name, prior in hyperpriors.items()}
    model = Model(
        family=_family_from(record, hyperpriors, family),
        features=tuple(record["features"]),
        named=record["named"],
        formula=formula,
        coef_prior=_prior_from(record["coef_prior"]),
        intercept_prior=intercept,
        anchor=torch.from_numpy(record["anchor"]),
        hyperpriors=hyperpriors,
        fixed=_tensors(record["fixed"]),
        coordinates=Coordinates(
            has_intercept=intercept is not None, transforms=transforms, **_tensors(record["coordinates"])
        ),
        row_count=record["row_count"],
        has_offset=record["has_offset"],
        description=record["description"],
    )
    return moved(model, CPU, choose_dtype(record["dtype"]))


def guide_record(guide: object) -> Record | None:
    """A guide that the user brought is code, and is left out."""
    return {"kind": guide.name, "state": dict(guide.state.items())} if isinstance(guide, Guide) else None


def guide_from(record: Record | None, model: Model) -> Guide | None:
    if record is None:
        return None
    guide = GUIDES[record["kind"]](model)
    guide.state = torch.nn.ParameterDict(moved(_tensors(record["state"]), CPU, model.dtype))
    return guide


def rows_record(rows: Rows) -> Record:
    frame = rows.table.frame
    return {
        "X": rows.block(CPU).X,
        "vectors": rows.vectors,
        "origins": rows.origins,
        "terms": rows.table.terms,
        "frame": None if frame is None else {name: _column_record(column) for name, column in frame.items()},
    }


def rows_from(record: Record, model: Model, dropped: int, labels: tuple[str, ...] | None) -> Rows:
    table = Table(record["X"], model.features, model.named, terms=record["terms"], origins=record["origins"])
    if record["frame"] is not None:
        table = replace(table, frame=pd.DataFrame({name: _column_from(each) for name, each in record["frame"].items()}))
    return Rows(table, _tensors(record["vectors"]), labels, dropped=dropped)


def _column_record(column: pd.Series) -> Record:
    if is_numeric(column):
        return {"values": column.to_numpy()}
    coded = pd.Categorical(column).remove_unused_categories()
    return {"codes": coded.codes, "levels": coded.categories.tolist()}


def _column_from(record: Record) -> Any:
    return record["values"] if "values" in record else pd.Categorical.from_codes(record["codes"], record["levels"])


def _family_from(record: Record, hyperpriors: dict[str, dist.Distribution], given: Family | None) -> Family:
    name = record["family"]
    if name not in FAMILIES and type(given).__name__ != name:
        raise ValueError(f"Its family, {name}, is not built in, and a file holds no code: pass family={name}().")
    family = FAMILIES[name]() if name in FAMILIES or given is None else given
    parameters: Record = {name: float(value) for name, value in record["fixed"].items()}
    for name in hyperpriors.keys() - {"prior_scale", "intercept"}:
        parameters[name] = Flat() if isinstance(hyperpriors[name], dist.MaskedDistribution) else hyperpriors[name]
    return replace(family, link=record["link"], **parameters)


def _prior_record(prior: LocationScale | AnyDistribution) -> Record:
    if isinstance(prior, AnyDistribution):
        return _distribution_record(prior.prior)
    kinds = {kind.__name__: at for kind, at in prior.kinds.items()}
    return {"kinds": kinds, "loc": prior.loc, "scale": prior.scale, "learned": prior.learned}


def _prior_from(record: Record) -> Any:
    if "kinds" not in record:
        return AnyDistribution(_distribution_from(record))
    kinds = {_PRIORS[name]: at for name, at in _tensors(record["kinds"]).items()}
    return LocationScale(kinds, **_tensors({name: record[name] for name in ("loc", "scale", "learned")}))


def _distribution_record(prior: dist.Distribution) -> Record:
    name = type(prior).__name__
    if name in ("MaskedDistribution", "FoldedDistribution"):
        return {"distribution": name, "of": _distribution_record(prior.base_dist)}
    if name not in _DISTRIBUTIONS:
        raise ValueError(
            f"A {name} prior cannot be saved; those that can are {', '.join(_DISTRIBUTIONS)}, and folded ones."
        )
    arguments = inspect.signature(_DISTRIBUTIONS[name].__init__).parameters.keys() - {"self", "validate_args"}
    return {"distribution": name, "arguments": {argument: getattr(prior, argument) for argument in sorted(arguments)}}


def _distribution_from(record: Record) -> dist.Distribution:
    if record["distribution"] == "MaskedDistribution":
        return _distribution_from(record["of"]).mask(False)
    if record["distribution"] == "FoldedDistribution":
        return dist.FoldedDistribution(_distribution_from(record["of"]))
    return _DISTRIBUTIONS[record["distribution"]](**_tensors(record["arguments"]))


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
