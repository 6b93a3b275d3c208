"""What the families for classes share: how y names them, and a distribution over the numbers that stand for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from pyro_regression.alerts import listing
from pyro_regression.data import Rows
from pyro_regression.data.labels import Labels, tidy, values_of
from pyro_regression.families.base import Family
from pyro_regression.families.response import Response
from pyro_regression.families.typical import Responses

MOST_CLASSES = 100


class ClassResponse(Response):
    """Its values are the numbers that stand for the classes in the rows."""

    support = constraints.real

    def __init__(self, classes: Labels, like: Tensor, *shapes: tuple[int, ...]) -> None:
        self.values = _values(classes, like.device, like.dtype)
        super().__init__(*shapes)

    @property
    def probs(self) -> Tensor:
        """(…, class)."""
        raise NotImplementedError

    def is_class(self, y: Tensor) -> Tensor:
        """(…, class): 1 for the class of each y, and otherwise 0."""
        if self._validate_args and not torch.isin(y, self.values).all():
            raise ValueError(f"y must hold the numbers that stand for the classes: {listing(self.values.tolist())}.")
        return (y[..., None] == self.values).to(self.values.dtype)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        uniform = torch.rand(self._extended_shape(sample_shape), dtype=self.values.dtype, device=self.values.device)
        return self.values[(self.probs[..., :-1].cumsum(-1) < uniform[..., None]).sum(-1)]


@cache
@torch.inference_mode(False)
def _values(classes: Labels, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values_of(classes), dtype=dtype, device=device)


@dataclass(frozen=True, kw_only=True)
class Classes(Family):
    """`classes` lists them in order. Left out, they are taken from y."""

    classes: Sequence[Any] | None = None
    link: str = "logit"

    takes_labels = takes_many_labels = log_concave = mean_needs_parameters = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes is None:
            return
        if isinstance(self.classes, str | set):
            raise TypeError(f"classes must be a list of the labels in order, not {self.classes!r}.")
        self._set(classes=tuple(map(tidy, self.classes)))
        if len(self.classes) < 2:
            raise ValueError(f"y must have two or more classes, but has one class: {listing(self.classes)}.")
        if twice := [label for label, count in Counter(map(str, self.classes)).items() if count > 1]:
            raise ValueError(f"More than one class is written {listing(twice)}; give each a label of its own.")
        _require_few(len(self.classes))

    @property
    def labels(self) -> Labels:
        return tuple(self.classes or ())

    def with_labels(self, labels: Labels | None) -> Self:
        return replace(self, classes=labels) if self.classes is None else self

    def mean(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        """Each class's probability, in a last dimension."""
        return self.distribution(eta, **parameters).probs

    def check(self, rows: Rows) -> Rows:
        """The rows, with the classes as their labels and y as the numbers that stand for those."""
        self.check_vectors(rows.given)
        found, positions = rows.vectors["y"].unique(return_inverse=True)
        _require_few(len(found))
        present = tuple(tidy(each) if rows.labels is None else rows.labels[int(each)] for each in found.tolist())
        classes = self.labels or self._classes_in(rows, present)
        values = dict(zip(classes, values_of(classes), strict=True))
        if unknown := [label for label in present if label not in values]:
            raise ValueError(f"y holds {listing(unknown)}, but the classes are {listing(classes)}.")
        y = found.new_tensor([values[label] for label in present])[positions]
        return replace(rows, vectors=rows.vectors | {"y": y}, labels=classes)

    def _classes_in(self, rows: Rows, present: Labels) -> Labels:
        return present

    def _counts(self, responses: Responses) -> Tensor:
        """The weight of each class."""
        values = values_of(self.labels)
        return responses.sums(len(values), lambda block, y: [y == value for value in values])


def _require_few(count: int) -> None:
    if count > MOST_CLASSES:
        raise ValueError(
            f"y has {count:,} different values, but at most {MOST_CLASSES} classes can be modelled. "
            "Merge rare ones or, if y is a measurement or a count, choose a family for that."
        )
