"""Classes in order (McCullagh 1980):  P(y ≤ k) = F(cutpointₖ − η),  for the logistic or the Normal F."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad
from torch.special import log_ndtr

from pyro_regression.alerts import listing
from pyro_regression.data import Rows
from pyro_regression.data.labels import Labels
from pyro_regression.families.classes import Classes, ClassResponse
from pyro_regression.families.links import LINKS
from pyro_regression.families.typical import Responses, Typical, TypicalCutpoints, offset_of

FAR = 1e30  # stands for the infinite outer cutpoints, whose derivatives would be NaN
NARROWEST = 1e-30  # of a class between two cutpoints, likewise
NO_MASS = 40.0  # sds, beyond which a Normal's tail adds nothing


class _Cumulative(ClassResponse):
    def __init__(self, classes: Labels, link: str, eta: Tensor, cutpoints: Tensor) -> None:
        self.link, self.eta, self.cutpoints = link, eta, cutpoints
        super().__init__(classes, eta, eta.shape, cutpoints.shape[:-1])

    @property
    def probs(self) -> Tensor:
        below = LINKS[self.link].inverse(self.cutpoints - self.eta[..., None])
        return pad(pad(below, (1, 0)), (0, 1), value=1.0).diff()

    def log_prob(self, value: Tensor) -> Tensor:
        is_class = self.is_class(value)

        def of_own_class(by_class: Tensor) -> Tensor:
            return torch.einsum("...k,...k->...", by_class, is_class)

        edges = pad(pad(self.cutpoints, (1, 0), value=-FAR), (0, 1), value=FAR)
        low, high = of_own_class(edges[..., :-1]) - self.eta, of_own_class(edges[..., 1:]) - self.eta
        if self.link == "probit":
            return _log_normal_mass(low, high)
        # σ(high) − σ(low) = σ(high) · σ(−low) · (1 − exp(low − high))
        of_widths = (-(-edges.diff().clamp(min=NARROWEST)).expm1()).log()
        return logsigmoid(high) + logsigmoid(-low) + of_own_class(of_widths)


def _log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its digits."""
    is_mirrored = low > -high
    low, high = torch.where(is_mirrored, -high, low), torch.where(is_mirrored, -low, high)
    log_high = log_ndtr(high)
    log_low = log_ndtr(low.clamp(min=high.detach().clamp(max=0) - NO_MASS))
    return log_high + (-(log_low - log_high).clamp(max=-NARROWEST).expm1()).log()


class Ordinal(Classes):
    """Ordered classes, such as ratings. `link` is "logit" or "probit". Cutpoints take the intercept's place."""

    has_cutpoints = True

    @property
    def cutpoint_labels(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.labels))

    @property
    def has_boundary(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return 2

    def links(self) -> list[str]:
        return ["logit", "probit"]

    def distribution(self, eta: Tensor, cutpoints: Tensor) -> _Cumulative:
        return _Cumulative(self.labels, self.link, eta, cutpoints)

    def typical(self, responses: Responses) -> Typical:
        counts = self._counts(responses)
        below, above = counts.cumsum(0)[:-1], counts.flip(0).cumsum(0).flip(0)[1:]
        if not (weights := below * above).any():
            raise ValueError(f"y must have two or more classes, but all its rows are {self.labels[counts.argmax()]!r}.")
        weights = weights / weights.sum()
        counts = counts.where(counts > 0, counts[counts > 0].min().clamp(max=1) / 2)
        cutpoints = LINKS[self.link].function(counts.cumsum(0)[:-1] / counts.sum())
        (offsets,) = responses.sums(1, lambda block, y: [offset_of(block, y)])
        level = -weights @ cutpoints - offsets / responses.moments.count
        return Typical([level], counts.new_ones(()), {}, TypicalCutpoints(cutpoints - weights @ cutpoints, weights))

    def _classes_in(self, rows: Rows, present: Labels) -> Labels:
        if rows.labels is not None and not rows.is_ordered:
            raise ValueError(
                f"y holds {listing(present)}, but an ordinal response needs their order. Give it as "
                "family=pr.families.Ordinal(classes=[lowest, …, highest]), or make y a "
                "pd.Categorical(y, categories=[…], ordered=True)."
            )
        return rows.labels or present
