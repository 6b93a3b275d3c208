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
from pyro_regression.model.hyperparameters import Hyperparameter, Hyperparameters, Sites, fixed_or_learned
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
    estimated, fixed, family_words = _family_parameters(family, typical)
    terms, gaps, term_words = _terms(family, scales)
    free = Hyperparameters((*estimated, *gaps))
    layout = Layout.of(tuple(terms), free)
    if not layout.size and not layout.shifts and not (spec.formula and spec.formula.groups):
        raise ValueError("There is nothing to fit: X has no columns and the model has no intercept.")
    guesses = {name: typical.guess(name) for name in family.settings}
    model = Model(
        family=family,
        free=free,
        fixed=fixed,
        layout=layout,
        columns=rows.names,
        named=rows.table.named,
        formula=spec.formula,
        row_count=len(rows),
        has_offset="offset" in rows.given,
        typical_information=float(family.information(**guesses | fixed)),
        description=term_words | family_words,
        baselines={name: level for own in scales.of_predictors for name, level in baselines(own.spec.table).items()},
    )
    return moved(model, device, spec.dtype)


def _terms(family: Family, scales: ModelScales) -> tuple[list[Term], list[Hyperparameter], dict[str, str]]:
    """All but the group effects. With them come the gaps of any cutpoints, and the priors in words."""
    terms: list[Term] = []
    gaps: list[Hyperparameter] = []
    words: dict[str, str] = {}
    for own in scales.of_predictors:
        if (typical := scales.typical.cutpoints) is not None:
            cutpoints, own_gaps, words["cutpoint"] = cutpoints_term(own, typical, family.cutpoint_labels)
            terms.append(cutpoints)
            gaps += own_gaps
        elif own.spec.intercept is not None:
            intercept, words[own.predictor.title("intercept")] = intercept_term(own)
            terms.append(intercept)

        is_centred = own.spec.intercept is not None and isinstance(terms[-1], Intercept)
        columns = Columns.of(own)
        coefficients, densities = coefficients_term(columns, is_centred)
        terms.append(coefficients)
        words = with_predictor(words, own, describe_coefficients(densities, columns))
        words |= {scale.name: describe(scale.prior) for scale in coefficients.hyperparameters}
    if family.has_predictor_per_class:
        terms = exchangeable(terms, scales.of_predictors)
        words |= describe_classes(terms)
    return terms, gaps, words


def _family_parameters(family: Family, typical: Typical) -> tuple[list[Hyperparameter], Sites, dict[str, str]]:
    """Those that are estimated, those that are fixed, and both in words. The others have formulas."""
    free, fixed, words = [], {}, {}
    settings = family.settings
    for name, default in family.default_priors(typical.sd).items():
        if name in family.formulas:
            continue
        parameter = fixed_or_learned(name, settings[name], default, typical.guess(name))
        if isinstance(parameter, Tensor):
            fixed[name] = parameter
        else:
            free.append(parameter)
        words[name] = describe_parameter(parameter)
    return free, fixed, words
