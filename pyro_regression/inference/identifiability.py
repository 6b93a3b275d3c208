"""What the data cannot determine: an error under a flat prior, and a warning under a proper one."""

from itertools import compress

import torch

from pyro_regression.alerts import AliasingWarning, listing, warn
from pyro_regression.data import Moments
from pyro_regression.data.indexed import IndexedDesign
from pyro_regression.data.moments import ROUNDING
from pyro_regression.model import Model
from pyro_regression.model.terms import Coefficients, Intercept
from pyro_regression.tensors import EPSILON

USE_A_PRIOR = "use a proper prior such as the default pr.Normal()"
IMPROPER = "makes the posterior improper. The draws cover only the region of its mode."
PERFECT_FIT = "The model fits y exactly, so {}. Is y constant, or is it among the columns?"

FEWEST_FOR_A_FLAT_SD = 4  # levels (Gelman 2006)
ROUNDINGS_WIDE = 1000  # a perfect fit's posterior is kept this many roundings of b wide
LOW_RANK_FLOOR = 1e-5  # on each residual, in sds of y: the low-rank algebra has fewer digits to spare


def has_flat_prior(model: Model) -> bool:
    return any(term.has_flat_prior for term in model.layout.terms)


def check_design(model: Model, moments: Moments, posterior: bool) -> None:
    """Refuse flat priors on what the rows do not pin down, and warn of columns that only a prior tells apart."""
    flat_counts = [_check_predictor(model, term, moments) for term in model.layout.coefficients]
    for name in [each.name for each in model.free if each.is_flat and each.is_site]:
        if moments.count <= flat_counts[0] + int(posterior):
            raise ValueError(f"There are too few rows to estimate {name} under a flat prior; give it a proper one.")
        if posterior and name in model.family.open_ended:
            warn(f"A flat prior on {name} {IMPROPER}")
    for predictor, count in zip(model.layout.predictors, flat_counts, strict=True):
        if posterior and count and predictor.name in model.family.open_ended:
            warn(f"A flat prior in the formula of {predictor.name} {IMPROPER}")
    cutpoints = model.layout.cutpoints
    if cutpoints is not None and cutpoints.has_flat_prior and not cutpoints.density.weights.all():
        raise ValueError(
            "No row has the lowest or the highest class, so a flat prior puts its cutpoint at infinity. Drop that "
            "class, or give the cutpoints a proper intercept_prior such as pr.Normal()."
        )
    check_dispersions(model, moments)


def _check_predictor(model: Model, term: Coefficients, moments: Moments) -> int:
    """Returns how many of its values have a flat prior."""
    moments = moments.of_columns(list(term.predictor.columns))
    flat, constant = term.is_flat, model.layout.constant_of(term.predictor)
    flat_intercept = constant is not None and constant.has_flat_prior
    flat_count = int(flat.sum()) + int(flat_intercept)
    if flat.any():
        if flat_count > len(moments.root):
            raise ValueError(
                f"A flat prior cannot determine {flat_count:,} coefficients from {len(moments.root):,} rows; "
                f"{USE_A_PRIOR}."
            )
        is_centred = isinstance(constant, Intercept) and (flat_intercept or bool(constant.anchor.any()))
        aliased = moments.span(is_centred, among=flat).aliased
        if names := list(compress(compress(term.titles, flat.tolist()), aliased.tolist())):
            raise ValueError(
                f"{_aliasing(names)}, so a flat prior gives no unique answer. Drop some, or {USE_A_PRIOR}."
            )
    if term.predictor.is_class and term.predictor.position:  # the first class has said it of the same columns
        return flat_count
    titles = term.features if term.predictor.is_class else term.titles
    if names := list(compress(titles, _aliased(term, moments, constant is not None).tolist())):
        warn(f"{_aliasing(names)}. Only the prior determines these coefficients.", AliasingWarning)
    return flat_count


def check_dispersions(model: Model, moments: Moments) -> None:
    """Where the main linear predictor can fit y exactly, one for the noise would run to infinity."""
    layout, family = model.layout, model.family
    main, *others = layout.coefficients
    for term in others:
        name = term.predictor.name
        is_learned = bool(term.features) or layout.constant_of(term.predictor) is not None
        if name not in family.formulas or family.link_of(name) != "log" or name in family.open_ended or not is_learned:
            continue
        own = moments.of_columns(list(main.predictor.columns))
        span = own.span(model.has_intercept)
        y_size = float(own.sds(centred=False)[-1]) * own.count**0.5
        if span.residual <= ROUNDING * y_size or span.rank + int(model.has_intercept) >= len(moments.root):
            raise ValueError(
                f"The main formula can fit y exactly, which leaves no noise for the formula of {name} to model. "
                f"Use fewer columns, or leave {name} without a formula."
            )


def check_groups(model: Model, design: IndexedDesign, posterior: bool) -> None:
    """Refuse group effects that the rows cannot tell from the noise or from each other."""
    for factor in design.factors:
        is_one_row_each = factor.has_intercept and bool(factor.codes.bincount().max() == 1)
        if is_one_row_each and model.family.least_squares and len(model.free):
            raise ValueError(
                f"Each level of {factor.name!r} has a single row, so its effect cannot be told from that row's noise. "
                "Drop the term or, if the noise is known, fix it: family=pr.families.Gaussian(sigma=…)."
            )
    for term in model.layout.groups:
        if posterior and term.shape[0] < FEWEST_FOR_A_FLAT_SD and any(each.is_flat for each in term.hyperparameters):
            raise ValueError(
                f"With {term.shape[0]} levels, a flat prior on the sds of {term.grouping.name!r} makes the posterior "
                "improper, or its mean infinite. Use the default, or a distribution."
            )


def _aliasing(names: list[str]) -> str:
    if len(names) == 1:
        return f"The column {listing(names)} is constant"
    return f"The columns {listing(names)} are constant, duplicates or combinations of each other"


def _aliased(term: Coefficients, moments: Moments, centred: bool) -> torch.Tensor:
    if len(moments.root) > len(term.features):
        return _aliased_among(~term.is_in_a_smooth, moments, centred)
    # Wide columns always depend on each other. Only a constant or a copy is worth a word.
    columns = moments.columns(centred)[:, :-1] / moments.count**0.5
    constant = columns.norm(dim=0) <= ROUNDING * moments.mean[:-1].abs()
    signatures = torch.cat([columns, moments.mean[None, :-1]])
    _, group, sizes = signatures.unique(dim=1, return_inverse=True, return_counts=True)
    return constant | (sizes[group] > 1)


def _aliased_among(chosen: torch.Tensor, moments: Moments, centred: bool) -> torch.Tensor:
    """A smooth's penalised columns are left out: it is their prior's job to tell them apart."""
    return chosen.masked_scatter(chosen, moments.span(centred, among=chosen).aliased)


def residual_floor(model: Model, moments: Moments) -> float:
    """Zero, unless the columns fit y exactly with rows to spare. Then, the smallest residual worth modelling."""
    if model.family.link != "identity" or "sigma" not in model.free.names:
        return 0.0
    moments = moments.of_columns(list(model.coefficients.predictor.columns))
    span = moments.span(model.has_intercept)
    root_count = moments.count**0.5
    y_sd = float(moments.sds(model.has_intercept)[-1])
    y_size = float(moments.sds(centred=False)[-1])
    floor = EPSILON * root_count * max(2 * y_size, ROUNDINGS_WIDE * root_count * y_sd)  # y's own rounding, or b's
    rank = span.rank + int(model.has_intercept)
    if span.residual > floor or round(moments.count) <= rank:
        return 0.0
    if rank < len(moments.root) and len(moments.root) > len(model.features) + 1:
        warn(PERFECT_FIT.format("sigma is at rounding level"))
        return floor
    warn(
        "There are enough columns to fit y exactly, so each repeated row or weight above 1 counts as a perfect "
        "fit and pulls sigma to zero. Fix sigma, or scale the weights to average 1."
    )
    return max(floor, LOW_RANK_FLOOR * root_count * y_sd)
