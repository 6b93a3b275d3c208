"""Priors in words, for the report. They are meant to be copied into a methods section."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pyro.distributions import FoldedDistribution
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.data.tables import Table
from pyro_regression.model.columns import Columns
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.prior_dict import Assignment, label_of
from pyro_regression.model.scales import DEFAULT_WIDTH, DataScales
from pyro_regression.model.terms import Coefficients, Intercept, LocationScale, Regularised, Term
from pyro_regression.priors.kinds import NORMAL, Kind

MOST_LISTED = 6  # numbers in one line
MOST_LINES = 20  # for the scales that the data set, one for each term or column
INFORMED = "among the rows that inform the fit"
SPREAD = "a column's sd, or the difference between its two values"
EXCHANGEABLE = "exchangeable: each default Normal applies to the difference between any two classes"
ROUNDING = 1e-12  # of a prior's scale: a loc this small is zero


def describe(prior: Distribution) -> str:
    if isinstance(prior, FoldedDistribution):
        return f"|{describe(prior.base_dist)}|"
    arguments = [f"{name}={_numbers(getattr(prior, name))}" for name in prior.arg_constraints if hasattr(prior, name)]
    return f"{type(prior).__name__}({', '.join(arguments)})"


def describe_parameter(parameter: Hyperparameter | Tensor) -> str:
    if isinstance(parameter, Tensor):
        return f"fixed at {float(parameter):g}"
    return "flat" if parameter.is_flat else describe(parameter.prior)


def describe_prior(kind: Kind, loc: Tensor, scale: Tensor | str) -> str:
    shape = "".join(f"{name}={value:.4g}, " for name, value in asdict(kind).items())
    return f"{kind.name}({shape}loc={_numbers(loc)}, scale={_in_words(scale)})"


def describe_constant(kind: Kind, scale: Tensor, scales: DataScales) -> str:
    loc = scales.level.where(scales.level.abs() > ROUNDING * scale, 0)
    words = describe_prior(kind, loc, scale) + ", at the columns' means"
    return words if scales.informed_spreads is None else f"{words} {INFORMED}"


def describe_coefficients(densities: list[tuple[Assignment, LocationScale]], columns: Columns) -> dict[str, str]:
    words = {}
    if columns.constant is not None:
        words["linear predictor"] = describe_constant(NORMAL, columns.scales.level_sd, columns.scales)
    densities = _abridged(densities)
    for assigned, density in densities:
        title = f"coef[{assigned.name}]" if assigned.name else "coef" if len(densities) == 1 else "other coef"
        if assigned.name is not None and not assigned.is_smooth and assigned.name in columns.scales.spec.table.smooths:
            title = f"coef[{assigned.name}[line]]"
        if density.is_flat:
            words[title] = "flat"
        elif isinstance(density, Regularised):
            words[title] = _horseshoe(assigned, density, columns.scales)
        elif not assigned.is_scaled_to_data:
            words[title] = describe_prior(density.kind, density.loc, density.learned or density.scale)
        else:
            words |= _scaled_to_data(title, assigned, density, columns)
    if any(assigned.is_scaled_to_data or assigned.has_default_slab for assigned, _ in densities):
        informed = columns.scales.informed_spreads is not None
        words["spread"] = f"{SPREAD}; or its sd {INFORMED}, where that gives a wider prior" if informed else SPREAD
    return words


def with_predictor(description: dict[str, str], scales: DataScales, words: dict[str, str]) -> dict[str, str]:
    """With the `words` for one linear predictor's coefficients. What a class shares with the first is said once."""
    predictor = scales.predictor
    if predictor.name is None or (predictor.is_class and not predictor.position):
        return description | words
    if not scales.spec.table.names or (predictor.is_class and words.items() <= description.items()):
        return description
    titles = {
        title: title.replace(title.strip(), predictor.title(title.strip())) for title in words if title != "spread"
    }
    return description | {titles.get(title, title): text for title, text in words.items()}


def describe_classes(terms: Sequence[Term]) -> dict[str, str]:
    of_coefficients = any(term.following for term in terms if isinstance(term, Coefficients))
    of_intercepts = any(term.follows for term in terms if isinstance(term, Intercept))
    return {"classes": EXCHANGEABLE} if of_coefficients or of_intercepts else {}


def baselines(table: Table) -> dict[str, str]:
    """The level that each factor's coefficients are measured from."""
    variables = [variable for product in table.products for variable in product.variables]
    return {each.label: each.baseline for each in variables if each.baseline is not None}


def _scaled_to_data(
    title: str, assigned: Assignment, density: LocationScale, columns: Columns
) -> Iterator[tuple[str, str]]:
    """The rule, and then the scale that it gave each term or column, unless those are many."""
    scales, kind = columns.scales, density.kind
    rule = _default_rule(kind, scales) if density.learned is None else f"{density.learned} / spread"
    notes = [describe_prior(kind, density.loc, rule), "scaled to the data"]
    if density.learned is not None and assigned.prior.scale is None:
        notes.append("learned since the rows are too few for so many columns")
    elif density.learned is None and scales.has_many_columns:
        notes.append("though with so many columns scale='learn' may predict better")

    parts = _by_term(assigned, columns)
    if len(parts) > MOST_LINES:
        yield title, ", ".join(notes) + f": {_scale_in_words(density, slice(None))}" + _on_levels(columns, assigned)
        return
    yield title, ", ".join(notes) + ":"
    for name, at in parts.items():
        own = assigned._replace(columns=[assigned.columns[place] for place in at])
        yield f"  {name}", _scale_in_words(density, at) + _on_levels(columns, own)


def _abridged(densities: list[tuple[Assignment, LocationScale]]) -> list[tuple[Assignment, LocationScale]]:
    """Many horseshoes that read the same, as from a dict with an entry for each column, are said once."""
    alike: dict[object, list[tuple[Assignment, LocationScale]]] = {}
    for assigned, density in densities:
        is_default = assigned.has_default_slab and density.learned is not None
        alike.setdefault(density.learned if is_default else density, []).append((assigned, density))
    said = []
    for (first, density), *others in alike.values():
        name = label_of([first, *(each for each, _ in others)]) if others else first.name
        said.append((first._replace(name=name), density))
    return said


def _horseshoe(assigned: Assignment, density: Regularised, scales: DataScales) -> str:
    scale = f"{density.learned} / spread" if assigned.is_scaled_to_data else density.learned or density.scale
    slab = _default_rule(NORMAL, scales) if assigned.has_default_slab else density.learned_slab or density.slab
    return f"Horseshoe(scale={_in_words(scale)}, slab={_in_words(slab)})"


def _default_rule(kind: Kind, scales: DataScales) -> str:
    return f"{DEFAULT_WIDTH * kind.precision**0.5 * float(scales.y_sd):.4g} · √VIF / spread"


def _by_term(assigned: Assignment, columns: Columns) -> dict[str, list[int]]:
    """Places among the assignment's columns, by a formula's term, a recognised factor, or else the column."""
    table = columns.scales.spec.table
    names = {at: each.variables[0].label for each in columns.scales.neutral for at in each.columns}
    names |= {at: term for term, places in table.terms.items() for at in places if at in names}
    parts: dict[str, list[int]] = {}
    for place, column in enumerate(assigned.columns):
        parts.setdefault(names.get(column, table.names[column]), []).append(place)
    return parts


def _scale_in_words(density: LocationScale, at: list[int] | slice) -> str:
    scale = _numbers(density.scale[at].unique_consecutive())
    return f"scale {scale}" if density.learned is None else f"scale {scale} · {density.learned}"


def _on_levels(columns: Columns, assigned: Assignment) -> str:
    own = set(assigned.columns)
    keys = [each.block.key for each in columns.sets if not own.isdisjoint(each.block.owner.columns)]
    if any(key.factors and len(key.factors | key.numbers) > 1 for key in keys):
        return ", on the difference between any two levels in the other variables' effect"
    if any(key.factors for key in keys):
        return ", on the difference between any two levels"
    return ", with its interactions centred" if keys else ""


def _in_words(value: Tensor | str) -> str:
    return value if isinstance(value, str) else _numbers(value)


def _numbers(values: Tensor) -> str:
    entries = values.reshape(-1).tolist()
    if min(entries) == max(entries):
        return f"{entries[0]:.4g}"
    if len(entries) > MOST_LISTED:
        return f"{min(entries):.3g} to {max(entries):.3g}"
    return f"[{', '.join(f'{entry:.3g}' for entry in entries)}]"
