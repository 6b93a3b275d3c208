"""Make the default priors of a categorical response the same whichever class is the baseline.

Give every class, the baseline too, coefficients that are independent Normals of the variance s² / 2, so that the
difference of any two has the prior's own scale s. Then, given n classes, the next one's are

    Normal(the mean of those n,  s² (1 + 1/n) / 2).

That holds for the reported differences from the baseline too, with the baseline counted as zero. So each class
*follows* the baseline and the classes after it. A prior that the user has written stays as it is.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.model.scales import DataScales
from pyro_regression.model.terms import Coefficients, ColumnGroup, Intercept, LocationScale, Term
from pyro_regression.model.terms.coefficients import Following
from pyro_regression.priors import Normal, numbers


def exchangeable(terms: Sequence[Term], scales: Sequence[DataScales]) -> list[Term]:
    """`terms` are those of all the classes, and `scales` each one's."""
    is_default = torch.stack([_default_columns(each) for each in scales]).all(0)
    intercepts = [term for term in terms if isinstance(term, Intercept)]
    has_default_intercepts = all(
        isinstance(each.spec.intercept, Normal) and each.has_default_constant for each in scales
    )

    def following(term: Term) -> Term:
        assert term.predictor.position is not None
        later = tuple(each.predictor for each in scales[term.predictor.position + 1 :])
        width = ((1 + 1 / (len(later) + 1)) / 2) ** 0.5
        if isinstance(term, Coefficients) and is_default.any():
            widths = term.unit.new_ones(()).where(~is_default, width)
            groups = [
                ColumnGroup(each.columns, replace(each.density, scale=each.density.scale * widths[each.columns]))
                for each in term.groups
            ]
            return replace(term, groups=tuple(groups), following=Following(later, is_default))
        if isinstance(term, Intercept) and has_default_intercepts:
            assert isinstance(term.density, LocationScale)
            of_later = sum(each.level for each in intercepts if each.predictor in later) / (len(later) + 1)
            density = replace(term.density, loc=term.level - of_later, scale=term.density.scale * width)
            return replace(term, density=density, follows=later)
        return term

    return list(map(following, terms))


def _default_columns(scales: DataScales) -> Tensor:
    is_default = torch.zeros_like(scales.means, dtype=torch.bool)
    for each in scales.assigned:
        is_learned_smooth = each.is_smooth and isinstance(each.prior, Normal) and isinstance(each.prior.scale, str)
        if each.is_neutral or (is_learned_smooth and not numbers(each.prior.loc, "loc").any()):
            is_default[each.columns] = True
    return is_default
