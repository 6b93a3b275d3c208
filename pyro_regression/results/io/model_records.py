"""A model as a plain record: dicts, lists, numbers, text and arrays.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

from dataclasses import replace

import torch

from pyro_regression.families import FAMILIES, Family, Hurdle, ZeroInflated
from pyro_regression.families.censoring import Censored
from pyro_regression.families.wrapper import Wrapper
from pyro_regression.hardware import CPU, choose_dtype
from pyro_regression.model import Hyperparameters, Layout, Model
from pyro_regression.priors import Flat
from pyro_regression.results.io.migrations import Record
from pyro_regression.results.io.prior_records import hyperparameter_from, hyperparameter_record, name_in
from pyro_regression.results.io.term_records import predictor_from, predictor_record, term_from, term_record
from pyro_regression.tensors import moved

_WRAPPERS: dict[str, type[Wrapper]] = {"zero-inflated": ZeroInflated, "hurdle": Hurdle, "censored": Censored}


def model_record(model: Model) -> Record:
    formula = None
    if model.formula is not None:
        from pyro_regression.data.formula.record import formula_record

        formula = formula_record(model.formula)
    predictors = list(dict.fromkeys(term.predictor for term in model.layout.terms))
    return {
        "family": _family_record(model.family),
        "free": list(map(hyperparameter_record, model.free)),
        "fixed": model.fixed,
        "predictors": list(map(predictor_record, predictors)),
        "terms": [term_record(term, predictors) for term in model.layout.terms],
        "columns": model.columns,
        "named": model.named,
        "formula": formula,
        "row_count": model.row_count,
        "has_offset": model.has_offset,
        "typical_information": model.typical_information,
        "description": model.description,
        "baselines": model.baselines,
        "dtype": str(model.dtype).removeprefix("torch."),
    }


def model_from(record: Record, family: Family | None) -> Model:
    formula = None
    if record["formula"] is not None:
        from pyro_regression.data.formula.record import formula_from

        formula = formula_from(record["formula"])
    free = Hyperparameters(tuple(map(hyperparameter_from, record["free"])))
    fixed = {name: torch.from_numpy(value) for name, value in record["fixed"].items()}
    settings: Record = {name: float(value) for name, value in fixed.items()}
    settings |= {each.name: Flat() if each.is_flat else each.prior for each in free if each.is_site}
    settings |= {} if formula is None else formula.parameters
    predictors = list(map(predictor_from, record["predictors"]))
    model = Model(
        family=_family_from(record["family"], family).with_settings(**settings),
        free=free,
        fixed=fixed,
        layout=Layout.of(tuple(term_from(term, predictors) for term in record["terms"]), free),
        columns=tuple(record["columns"]),
        named=record["named"],
        formula=formula,
        row_count=record["row_count"],
        has_offset=record["has_offset"],
        typical_information=record["typical_information"],
        description=record["description"],
        baselines=record["baselines"],
    )
    return moved(model, CPU, choose_dtype(record["dtype"]))


def _family_record(family: Family) -> Record:
    """Without its parameters, which are the model's."""
    return {
        "name": name_in(FAMILIES | _WRAPPERS, type(family)) or type(family).__name__,
        "link": family.link,
        "base": _family_record(family.base) if isinstance(family, Wrapper) else None,
        "classes": family.labels or None,
    }


def _family_from(record: Record, given: Family | None) -> Family:
    """`given` is a family of the user's own, perhaps within a wrapper."""
    name = record["name"]
    if record["base"] is not None:
        return _WRAPPERS[name](base=_family_from(record["base"], given))
    while isinstance(given, Wrapper):
        given = given.base
    if name not in FAMILIES and type(given).__name__ != name:
        raise ValueError(f"Its family, {name}, is not built in, and a file holds no code: pass family={name}().")
    family = FAMILIES[name]() if name in FAMILIES or given is None else given
    return replace(family, link=record["link"]).with_labels(record["classes"])
