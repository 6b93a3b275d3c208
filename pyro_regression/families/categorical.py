"""Classes without an order:  P(y = k) ∝ exp(ηₖ),  with a linear predictor for each class but the first, whose is 0."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from pyro_regression.data.labels import Labels
from pyro_regression.families.classes import Classes, ClassResponse
from pyro_regression.families.typical import Responses, Typical
from pyro_regression.linalg.dense import eye
from pyro_regression.tensors import total


class _Softmax(ClassResponse):
    def __init__(self, classes: Labels, logits: Tensor) -> None:
        self.logits = logits  # (class, …)
        super().__init__(classes, logits, logits.shape[1:])

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(0).movedim(0, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        """torch's own log_softmax and gather take four times as long along a first dimension."""
        is_class = self.is_class(value).movedim(-1, 0).contiguous()
        shifted = self.logits - self.logits.detach().amax(0)
        return total([own * logit for own, logit in zip(is_class, shifted, strict=True)]) - shifted.exp().sum(0).log()


class Categorical(Classes):
    """Several classes, by multinomial logistic regression. The first class is the baseline."""

    has_predictor_per_class = True

    @property
    def predictors(self) -> tuple[str | None, ...]:
        return tuple(map(str, self.labels[1:]))

    def arguments(self, etas: Sequence[Tensor], values: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """`eta` has a first dimension for the classes."""
        return torch.stack(torch.broadcast_tensors(etas[0].new_zeros(()), *etas)), values

    def distribution(self, eta: Tensor) -> _Softmax:
        return _Softmax(self.labels, eta)

    def curvature(self, eta: Tensor) -> Tensor:
        odds = (eta - eta.detach().amax(0)).exp()
        probs = odds[1:] / odds.sum(0)
        identity = eye(len(probs), eta).view(len(probs), -1, *[1] * (eta.ndim - 1))
        return probs[:, None] * (identity - probs)

    def check_vectors(self, given: Collection[str]) -> None:
        super().check_vectors(given)
        if "offset" in given:
            raise ValueError("The Categorical family takes no offset, since each class has a linear predictor.")

    def typical(self, responses: Responses) -> Typical:
        counts = self._counts(responses)
        log_counts = counts.where(counts > 0, 0.5).log()
        return Typical(list(log_counts[1:] - log_counts[0]), counts.new_ones(()), {})
