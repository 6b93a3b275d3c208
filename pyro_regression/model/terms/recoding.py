"""A linear change of the coefficients, to values on which their prior is independent."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints


@dataclass(frozen=True, eq=False)
class Recoding:
    """values = T · coef − shift, where T is the identity except in its rows `columns`."""

    columns: Tensor
    rows: Tensor  # of T (column, feature)
    inverse_rows: Tensor  # the same rows of T⁻¹
    shift: Tensor  # (feature)
    log_det: Tensor  # of T

    @classmethod
    def of(cls, columns: Tensor, rows: Tensor, shift: Tensor) -> Self:
        own = rows[:, columns]
        own_inverse = torch.linalg.inv(own)
        inverse_rows = (-own_inverse @ rows).index_copy(1, columns, own_inverse)
        return cls(columns, rows, inverse_rows, shift, torch.linalg.slogdet(own).logabsdet)

    def values(self, coef: Tensor) -> Tensor:
        return coef.index_copy(-1, self.columns, coef @ self.rows.T) - self.shift

    def coef(self, values: Tensor) -> Tensor:
        values = values + self.shift
        return values.index_copy(-1, self.columns, values @ self.inverse_rows.T)

    def design(self, X: Tensor) -> Tensor:
        """X · T⁻¹: the columns that multiply the values."""
        return torch.addmm(X.index_fill(1, self.columns, 0), X[:, self.columns], self.inverse_rows)


class Recoded(dist.TorchDistribution):
    """The distribution of the coefficients whose recoded values follow `base`.

    It has a term of `log_prob` for each coefficient, so that it can stand under their plate. Only their sum is a
    density, so that plate cannot be subsampled.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real
    has_rsample = True

    def __init__(self, base: dist.Distribution, recoding: Recoding) -> None:
        self.base = base
        self.recoding = recoding
        super().__init__(base.batch_shape, validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "Recoded":
        return Recoded(self.base.expand(batch_shape), self.recoding)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.recoding.coef(self.base.rsample(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(self.recoding.values(value)) + self.recoding.log_det / value.shape[-1]

    @property
    def mean(self) -> Tensor:
        return self.recoding.coef(self.base.mean)
