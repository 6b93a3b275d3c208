"""Priors and hyperparameters as plain records.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

import inspect
from dataclasses import asdict
from typing import Any

import pyro.distributions as dist
import torch

from pyro_regression.model import Hyperparameter
from pyro_regression.model.hyperparameters import constraining
from pyro_regression.model.terms import AnyDistribution, Density, LocationScale, Regularised
from pyro_regression.priors import PartialCorrelation, kinds
from pyro_regression.results.io.migrations import Record

_KINDS: dict[str, type[kinds.Kind]] = {
    "Normal": kinds.NormalKind,
    "Laplace": kinds.LaplaceKind,
    "Flat": kinds.FlatKind,
    "StudentT": kinds.StudentTKind,
    "Horseshoe": kinds.HorseshoeKind,
    "ElasticNet": kinds.ElasticNetKind,
}
_DISTRIBUTIONS: dict[str, Any] = {
    name: getattr(dist, name)
    for name in (
        *("Beta", "Cauchy", "Chi2", "Exponential", "Gamma", "Gumbel", "HalfCauchy", "HalfNormal", "InverseGamma"),
        *("Laplace", "LogNormal", "Logistic", "Normal", "Pareto", "StudentT", "Uniform", "Weibull"),
    )
} | {"PartialCorrelation": PartialCorrelation}

_tensor = torch.from_numpy


def hyperparameter_record(each: Hyperparameter) -> Record:
    return {
        "name": each.variable,
        "label": each.label,
        "prior": _distribution_record(each.prior),
        "start": each.start,
        "is_site": each.is_site,
    }


def hyperparameter_from(record: Record) -> Hyperparameter:
    prior = _distribution_from(record["prior"])
    return Hyperparameter(
        record["name"], record["label"], prior, constraining(prior), _tensor(record["start"]), record["is_site"]
    )


def density_record(density: Density) -> Record:
    if isinstance(density, AnyDistribution):
        return _distribution_record(density.prior)
    assert isinstance(density, LocationScale)
    kind = name_in(_KINDS, type(density.kind))
    record: Record = {"kind": kind, "loc": density.loc, "scale": density.scale, "learned": density.learned}
    if shape := asdict(density.kind):
        record["shape"] = list(shape.values())
    if isinstance(density, Regularised):
        record |= {"slab": density.slab, "learned_slab": density.learned_slab}
    return record


def density_from(record: Record) -> Any:
    if "distribution" in record:
        return AnyDistribution(_distribution_from(record))
    kind = _KINDS[record["kind"]](*record.get("shape", ()))
    shared = kind, _tensor(record["loc"]), _tensor(record["scale"]), record["learned"]
    if "slab" in record:
        return Regularised(*shared, slab=_tensor(record["slab"]), learned_slab=record["learned_slab"])
    return LocationScale(*shared)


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


def name_in(names: dict[str, Any], item: object) -> str | None:
    return next((name for name, each in names.items() if each is item), None)
