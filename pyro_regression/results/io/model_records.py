"""A model as a plain record: dicts, lists, numbers, text and arrays.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

import inspect
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch

from pyro_regression.data.structure import Grouping
from pyro_regression.families import FAMILIES, Family
from pyro_regression.hardware import CPU, choose_dtype
from pyro_regression.model import Hyperparameter, Hyperparameters, Layout, Model, Sites
from pyro_regression.model.hyperparameters import constraining
from pyro_regression.model.terms import (
    AnyDistribution,
    BoundedIntercept,
    Coefficients,
    ColumnGroup,
    Density,
    GroupEffects,
    Intercept,
    LocationScale,
    Term,
)
from pyro_regression.model.terms.recoding import Recoding
from pyro_regression.priors import Flat, Laplace, Normal, PartialCorrelation, Prior
from pyro_regression.results.io.migrations import Record
from pyro_regression.tensors import moved

_PRIORS: dict[str, type[Prior]] = {"Normal": Normal, "Laplace": Laplace, "Flat": Flat}
_DISTRIBUTIONS: dict[str, Any] = {
    name: getattr(dist, name)
    for name in (
        *("Beta", "Cauchy", "Chi2", "Exponential", "Gamma", "Gumbel", "HalfCauchy", "HalfNormal", "InverseGamma"),
        *("Laplace", "LogNormal", "Logistic", "Normal", "Pareto", "StudentT", "Uniform", "Weibull"),
    )
} | {"PartialCorrelation": PartialCorrelation}

_tensor = torch.from_numpy


def model_record(model: Model) -> Record:
    formula = None
    if model.formula is not None:
        from pyro_regression.data.formula.record import formula_record

        formula = formula_record(model.formula)
    return {
        "family": _name_in(FAMILIES, type(model.family)) or type(model.family).__name__,
        "link": model.family.link,
        "free": list(map(_hyperparameter_record, model.free)),
        "fixed": model.fixed,
        "terms": list(map(_term_record, model.layout.terms)),
        "named": model.named,
        "formula": formula,
        "row_count": model.row_count,
        "has_offset": model.has_offset,
        "description": model.description,
        "baselines": model.baselines,
        "dtype": str(model.dtype).removeprefix("torch."),
    }


def model_from(record: Record, family: Family | None) -> Model:
    formula = None
    if record["formula"] is not None:
        from pyro_regression.data.formula.record import formula_from

        formula = formula_from(record["formula"])
    free = Hyperparameters(tuple(map(_hyperparameter_from, record["free"])))
    fixed = {name: _tensor(value) for name, value in record["fixed"].items()}
    model = Model(
        family=_family_from(record, free, fixed, family),
        free=free,
        fixed=fixed,
        layout=Layout.of(tuple(map(_term_from, record["terms"])), free),
        named=record["named"],
        formula=formula,
        row_count=record["row_count"],
        has_offset=record["has_offset"],
        description=record["description"],
        baselines=record["baselines"],
    )
    return moved(model, CPU, choose_dtype(record["dtype"]))


def _family_from(record: Record, free: Hyperparameters, fixed: Sites, given: Family | None) -> Family:
    name = record["family"]
    if name not in FAMILIES and type(given).__name__ != name:
        raise ValueError(f"Its family, {name}, is not built in, and a file holds no code: pass family={name}().")
    family = FAMILIES[name]() if name in FAMILIES or given is None else given
    parameters: Record = {name: float(value) for name, value in fixed.items()}
    parameters |= {each.name: Flat() if each.is_flat else each.prior for each in free}
    return replace(family, link=record["link"], **parameters)


def _term_record(term: Term) -> Record:
    match term:
        case Intercept():
            return {
                "term": "intercept",
                "density": _density_record(term.density),
                "anchor": term.anchor,
                "centre": term.centre,
                "level": term.level,
                "unit": term.unit,
            }
        case BoundedIntercept():
            return {"term": "bounded intercept", "hyperparameter": _hyperparameter_record(term.hyperparameters[0])}
        case Coefficients():
            return {
                "term": "coefficients",
                "features": list(term.features),
                "groups": [{"columns": each.columns, "density": _density_record(each.density)} for each in term.groups],
                "scales": list(map(_hyperparameter_record, term.hyperparameters)),
                "recoding": term.recoding and _recoding_record(term.recoding),
                "level": term.level,
                "centre": term.centre,
                "unit": term.unit,
            }
        case GroupEffects():
            return {
                "term": "group effects",
                "grouping": _grouping_record(term.grouping),
                "centre": term.centre,
                "sds": [_hyperparameter_record(sd) if isinstance(sd, Hyperparameter) else sd for sd in term.sds],
                "partial_correlations": list(map(_hyperparameter_record, term.partial_correlations)),
            }
    raise NotImplementedError(f"{type(term).__name__} has no record.")


def _term_from(record: Record) -> Term:
    match record["term"]:
        case "intercept":
            return Intercept(
                density=_density_from(record["density"]),
                anchor=_tensor(record["anchor"]),
                centre=_tensor(record["centre"]),
                level=_tensor(record["level"]),
                unit=_tensor(record["unit"]),
            )
        case "bounded intercept":
            return BoundedIntercept(hyperparameters=(_hyperparameter_from(record["hyperparameter"]),))
        case "coefficients":
            groups = [
                ColumnGroup(_tensor(each["columns"]), _density_from(each["density"])) for each in record["groups"]
            ]
            return Coefficients(
                features=tuple(record["features"]),
                groups=tuple(groups),
                hyperparameters=tuple(map(_hyperparameter_from, record["scales"])),
                recoding=record["recoding"] and _recoding_from(record["recoding"]),
                level=_tensor(record["level"]),
                centre=_tensor(record["centre"]),
                unit=_tensor(record["unit"]),
            )
        case "group effects":
            return GroupEffects(
                grouping=_grouping_from(record["grouping"]),
                centre=_tensor(record["centre"]),
                sds=tuple(_hyperparameter_from(sd) if isinstance(sd, dict) else _tensor(sd) for sd in record["sds"]),
                partial_correlations=tuple(map(_hyperparameter_from, record["partial_correlations"])),
            )
    raise KeyError(record["term"])


def _grouping_record(grouping: Grouping) -> Record:
    return {
        "name": grouping.name,
        "levels": grouping.levels,
        "columns": grouping.columns,
        "blocks": grouping.blocks,
        "has_intercept": grouping.has_intercept,
        "start": grouping.start,
    }


def _grouping_from(record: Record) -> Grouping:
    levels, columns, blocks = (tuple(record[key]) for key in ("levels", "columns", "blocks"))
    return Grouping(record["name"], levels, columns, blocks, record["has_intercept"], record["start"])


def _recoding_record(recoding: Recoding) -> Record:
    return {"columns": recoding.columns, "rows": recoding.rows.double(), "shift": recoding.shift}


def _recoding_from(record: Record) -> Recoding:
    return Recoding.of(_tensor(record["columns"]), _tensor(record["rows"]), _tensor(record["shift"]))


def _hyperparameter_record(each: Hyperparameter) -> Record:
    return {"name": each.variable, "label": each.label, "prior": _distribution_record(each.prior), "start": each.start}


def _hyperparameter_from(record: Record) -> Hyperparameter:
    prior = _distribution_from(record["prior"])
    return Hyperparameter(record["name"], record["label"], prior, constraining(prior), _tensor(record["start"]))


def _density_record(density: Density) -> Record:
    if isinstance(density, AnyDistribution):
        return _distribution_record(density.prior)
    kind = _name_in(_PRIORS, density.kind)
    return {"kind": kind, "loc": density.loc, "scale": density.scale, "learned": density.learned}


def _density_from(record: Record) -> Any:
    if "distribution" in record:
        return AnyDistribution(_distribution_from(record))
    return LocationScale(_PRIORS[record["kind"]], _tensor(record["loc"]), _tensor(record["scale"]), record["learned"])


def _distribution_record(prior: dist.Distribution) -> Record:
    name = "FoldedDistribution" if isinstance(prior, dist.FoldedDistribution) else type(prior).__name__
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
    return _DISTRIBUTIONS[record["distribution"]](**{name: _tensor(x) for name, x in record["arguments"].items()})


def _name_in(names: dict[str, Any], item: object) -> str | None:
    return next((name for name, each in names.items() if each is item), None)
