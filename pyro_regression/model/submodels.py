"""Split what the user asked for by linear predictor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.distributions import Distribution

from pyro_regression.alerts import listing
from pyro_regression.data.structure import qualified
from pyro_regression.data.tables import Table
from pyro_regression.model.specification import PriorSpec, Specification
from pyro_regression.model.terms import LinearPredictor
from pyro_regression.model.terms.predictors import as_columns
from pyro_regression.priors import Flat, Normal, Prior


@dataclass(frozen=True, eq=False)
class PredictorSpec:
    predictor: LinearPredictor
    table: Table  # for its own columns' names and meanings
    link: str
    prior: PriorSpec
    intercept: Prior | Distribution | None  # its prior, or None if there is no intercept


def predictor_specs(spec: Specification, table: Table) -> list[PredictorSpec]:
    family = spec.family
    specs = []
    for position, name in enumerate(family.predictors):
        parameter = name if name in family.formulas else None
        predictor = LinearPredictor(name, position, range(len(table.names)), is_class=family.has_predictor_per_class)
        own, has_intercept = table, spec.has_intercept
        if (submodel := table.submodels.get(parameter)) is not None:
            predictor = LinearPredictor(name, position, as_columns(submodel.columns), submodel.offset)
            own, has_intercept = table.of_submodel(submodel), submodel.has_intercept

        prior, intercept = _priors_of(predictor, own, spec, table)
        if intercept is None:
            intercept = Flat() if isinstance(spec.prior, Flat) else Normal()
        link = family.link if parameter is None else family.link_of(parameter)
        specs.append(PredictorSpec(predictor, own, link, prior, intercept if has_intercept else None))
    _check_names(spec, specs)
    return specs


def _priors_of(predictor: LinearPredictor, own: Table, spec: Specification, table: Table) -> tuple[PriorSpec, Any]:
    """Of its coefficients and of its intercept.

    In a dict, sigma[x] names one predictor's x. A bare x is the main predictor's, or every class's, or else that of
    each parameter which has one.
    """
    intercept: Any = spec.intercept_prior
    if isinstance(intercept, Mapping):
        of_every_class = intercept.get("intercept") if predictor.is_class else None
        intercept = intercept.get(predictor.title("intercept"), of_every_class)
    if not isinstance(spec.prior, Mapping) or spec.family.predictors == (None,):
        return spec.prior, intercept

    main = table.of_submodel(table.submodels[None]) if table.submodels else table
    bare: dict[Any, Any] = {key: prior for key, prior in spec.prior.items() if key is ...}
    owned = {}
    for key, prior in spec.prior.items():
        if key is ...:
            continue
        name, owner = str(key), _owner(key, spec, main)
        if owner is None:
            if predictor.is_class:
                _refuse_unknown_class(key, spec, main)
            is_of_parameters = name not in main.columns_by_name and _is_in_a_submodel(name, table)
            is_main = predictor.name is None or predictor.is_class
            applies = name in own.columns_by_name if is_of_parameters else is_main
            if applies:
                bare[name] = prior
        elif owner == predictor.name:
            name = name[len(owner) + 1 : -1]
            if predictor.is_class and isinstance(getattr(prior, "scale", None), Distribution | str):
                raise ValueError(f"The classes share a learned scale, so name {name!r} rather than {key!r}.")
            owned[name] = prior
    intercept = owned.pop("intercept", intercept)
    return bare | owned, intercept


def _owner(key: object, spec: Specification, main: Table) -> str | None:
    """The linear predictor that a key such as sigma[x] names."""
    text = str(key)
    if text in main.columns_by_name or not text.endswith("]"):
        return None
    return next((name for name in spec.family.predictors if name and text.startswith(f"{name}[")), None)


def _refuse_unknown_class(key: object, spec: Specification, main: Table) -> None:
    """For a key that no class owns, if it is written as a class's column, like baseline[x]."""
    column = str(key).partition("[")[2].removesuffix("]")
    if str(key) not in main.columns_by_name and column in main.columns_by_name:
        raise ValueError(
            f"prior names {key!r}, but the classes with coefficients are {listing(spec.family.predictors)}. "
            f"The baseline {spec.family.labels[0]!r} has none."
        )


def _is_in_a_submodel(name: str, table: Table) -> bool:
    return any(name in table.of_submodel(each).columns_by_name for each in table.submodels.values())


def _check_names(spec: Specification, specs: list[PredictorSpec]) -> None:
    owners = [each.predictor.name for each in specs if each.intercept is not None]
    if spec.intercept_prior is not None and not owners:
        raise ValueError("intercept_prior was given for a model without an intercept; drop one of the two.")
    valid = [qualified(owner, "intercept") for owner in owners]
    if spec.family.has_predictor_per_class:
        valid.append("intercept")
    named = spec.intercept_prior if isinstance(spec.intercept_prior, Mapping) else {}
    if unknown := [key for key in named if key not in valid]:
        raise ValueError(f"intercept_prior names {listing(unknown)}, but the intercepts are {listing(valid)}.")
    for each in specs:
        title = each.predictor.title("intercept")
        if each.intercept is None and each.predictor.name and isinstance(spec.prior, Mapping) and title in spec.prior:
            raise ValueError(f"prior names {title!r}, but that linear predictor has no intercept.")
