"""Build a model, with defaults scaled to the data."""

import torch
from torch import Tensor

from pyro_regression.data import Source
from pyro_regression.families import Family
from pyro_regression.families.typical import Typical
from pyro_regression.model.coef_prior import coefficients_term
from pyro_regression.model.columns import Columns
from pyro_regression.model.describe import (
    baselines,
    describe,
    describe_classes,
    describe_coefficients,
    describe_parameter,
    with_predictor,
)
from pyro_regression.model.exchangeable import exchangeable
from pyro_regression.model.hyperparameters import Hyperparameter, Hyperparameters, Sites, by_the_one_rule
from pyro_regression.model.intercept_prior import cutpoints_term, intercept_term
from pyro_regression.model.layout import Layout
from pyro_regression.model.regression import Model
from pyro_regression.model.scales import ModelScales
from pyro_regression.model.specification import Specification
from pyro_regression.model.terms import Intercept, Term
from pyro_regression.tensors import moved


def build_model(spec: Specification, rows: Source, scales: ModelScales, device: torch.device) -> Model:
    """The model lives on `device`, wherever the rows and their moments are."""
    family, typical = spec.family, scales.typical
    free, fixed, family_words = _family_parameters(family, typical)

    terms: list[Term] = []
    description: dict[str, str] = {}
    for own in scales.of_predictors:
        if typical.cutpoints is not None:
            cutpoints, gaps, description["cutpoint"] = cutpoints_term(own, typical.cutpoints, family.cutpoint_labels)
            terms.append(cutpoints)
            free += gaps
        elif own.spec.intercept is not None:
            intercept, description[own.predictor.title("intercept")] = intercept_term(own)
            terms.append(intercept)

        is_centred = own.spec.intercept is not None and isinstance(terms[-1], Intercept)
        columns = Columns.of(own)
        coefficients, densities = coefficients_term(own, columns, is_centred)
        terms.append(coefficients)
        description = with_predictor(description, own, describe_coefficients(densities, own.spec.table, columns))
        description |= {scale.name: describe(scale.prior) for scale in coefficients.hyperparameters}
    if family.has_predictor_per_class:
        terms = exchangeable(terms, scales.of_predictors)
        description |= describe_classes(terms)

    layout = Layout.of(tuple(terms), Hyperparameters(tuple(free)))
    if not layout.size and not layout.shifts and not (spec.formula and spec.formula.groups):
        raise ValueError("There is nothing to fit: X has no columns and the model has no intercept.")
    guesses = {name: typical.guesses.get(name, torch.ones_like(typical.sd)) for name in family.settings}
    model = Model(
        family=family,
        free=Hyperparameters(tuple(free)),
        fixed=fixed,
        layout=layout,
        columns=rows.names,
        named=rows.table.named,
        formula=spec.formula,
        row_count=len(rows),
        has_offset="offset" in rows.given,
        typical_information=float(family.information(**guesses | fixed)),
        description=description | family_words,
        baselines={name: level for own in scales.of_predictors for name, level in baselines(own.spec.table).items()},
    )
    return moved(model, device, spec.dtype)


def _family_parameters(family: Family, typical: Typical) -> tuple[list[Hyperparameter], Sites, dict[str, str]]:
    """Those that are estimated, those that are fixed, and both in words. The others have formulas."""
    free, fixed, words = [], {}, {}
    settings = family.settings
    for name, default in family.default_priors(typical.sd).items():
        if name in family.formulas:
            continue
        parameter = by_the_one_rule(
            name, settings[name], default, typical.guesses.get(name, torch.ones_like(typical.sd))
        )
        if isinstance(parameter, Tensor):
            fixed[name] = parameter
        else:
            free.append(parameter)
        words[name] = describe_parameter(parameter)
    return free, fixed, words
