"""Which rows of its summary a report shows, and in what order."""

from collections.abc import Iterator

import numpy as np

from pyro_regression.model.terms import Coefficients
from pyro_regression.results.result import Result

MOST_NON_ZERO = 100  # of a sparse MAP's coefficients, which are what it has selected
MOST_OF_A_POSTERIOR = 20


def shown_rows(fit: Result) -> tuple[list[int], list[str]]:
    """Their places, and a line for each linear predictor that has coefficients left out.

    Under a sparse prior the largest effects come first, by the coefficient times its column's sd. A smooth's
    coefficients are many and mean nothing one by one, so they are left out without a word.
    """
    terms = {term.site: term for term in fit.model.layout.coefficients}
    places: list[int] = []
    notes: list[str] = []
    start = 0
    for parameter in fit.model.layout.reported:
        count = len(parameter.entry_titles)
        own = np.arange(count)
        if (term := terms.get(parameter.name)) is not None:
            is_listed, is_sparse = ~term.is_in_a_smooth.cpu().numpy(), term.is_sparse.cpu().numpy()
            sizes = np.abs(fit.estimates[term.site]) / term.unit.cpu().numpy()
            sparse = own[is_listed & is_sparse]
            sparse = sparse[np.argsort(-sizes[sparse], kind="stable")]
            non_zero = int(np.count_nonzero(sizes[sparse]))
            shown = min(non_zero, MOST_NON_ZERO if fit.is_point else MOST_OF_A_POSTERIOR)
            own = np.concatenate([own[is_listed & ~is_sparse], sparse[:shown]])
            notes += _left_out(term, smaller=non_zero - shown, zeros=len(sparse) - non_zero)
        places += (start + own).tolist()
        start += count
    return places, notes


def _left_out(term: Coefficients, smaller: int, zeros: int) -> Iterator[str]:
    counts = {"smaller": smaller, "zero": zeros}
    if words := " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count):
        noun = "coefficient" if smaller + zeros == 1 else "coefficients"
        owner = "" if term.predictor.name is None else f" of {term.predictor.name}"
        yield f"Largest effects first; left out: {words} {noun}{owner}. summary() has them all."
