"""Build a model, with defaults scaled to the data."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.data import Source
from pyro_regression.families import Family
from pyro_regression.model.coef_prior import coefficients_term
from pyro_regression.model.columns import Columns
from pyro_regression.model.describe import baselines, describe, describe_coefficients
from pyro_regression.model.hyperparameters import Hyperparameter, Hyperparameters, Sites
from pyro_regression.model.intercept_prior import intercept_term
from pyro_regression.model.layout import Layout
from pyro_regression.model.regression import Model
from pyro_regression.model.scales import DataScales
from pyro_regression.model.specification import Specification
from pyro_regression.model.terms import Intercept, Term
from pyro_regression.priors import Flat
from pyro_regression.tensors import moved


def build_model(spec: Specification, rows: Source, scales: DataScales, device: torch.device) -> Model:
    """The model lives on `device`, wherever the rows and their moments are."""
    if not spec.has_intercept and spec.intercept_prior is not None:
        raise ValueError("intercept_prior was given for a model without an intercept; drop one of the two.")
    if not spec.has_intercept and not rows.names and not (spec.formula and spec.formula.groups):
        raise ValueError("There is nothing to fit: X has no columns and the model has no intercept.")

    terms: list[Term] = []
    description: dict[str, str] = {}
    if spec.has_intercept:
        intercept, description["intercept"] = intercept_term(spec, scales)
        terms.append(intercept)
    is_centred = any(isinstance(term, Intercept) for term in terms)
    columns = Columns.of(scales)
    coefficients, densities = coefficients_term(rows.table, scales, columns, is_centred)
    description |= describe_coefficients(densities, rows.table, columns)
    description |= {scale.name: describe(scale.prior) for scale in coefficients.hyperparameters}
    free, fixed, family_words = _family_parameters(spec.family, scales.y_sd)

    model = Model(
        family=spec.family,
        free=free,
        fixed=fixed,
        layout=Layout.of((*terms, coefficients), free),
        named=rows.table.named,
        formula=spec.formula,
        row_count=len(rows),
        has_offset="offset" in rows.given,
        description=description | family_words,
        baselines=baselines(rows.table),
    )
    return moved(model, device, spec.dtype)


def _family_parameters(family: Family, y_sd: Tensor) -> tuple[Hyperparameters, Sites, dict[str, str]]:
    """Those that are estimated, those that are fixed, and all of them in words."""
    free, fixed, words = [], {}, {}
    guesses = family.guess(y_sd)
    for name, default in family.default_priors(y_sd).items():
        given = getattr(family, name)
        guess = guesses.get(name, torch.ones_like(y_sd))
        if isinstance(given, Flat):
            free.append(Hyperparameter.of(name, default.mask(False), guess))
            words[name] = "flat"
        elif isinstance(given, Distribution | None):
            prior = default if given is None else moved(given, y_sd.device)
            free.append(Hyperparameter.of(name, prior, guess))
            words[name] = describe(prior)
        else:
            fixed[name] = y_sd.new_tensor(float(given))
            words[name] = f"fixed at {float(given):g}"
    return Hyperparameters(tuple(free)), fixed, words
