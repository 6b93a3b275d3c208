"""The Normal priors on b whose scales are fixed, taken together. Their log density is its own expansion:

    peak − ½ Σⱼ precisionⱼ (bⱼ − centreⱼ)² − ½ Σᵣ weightᵣ (rowᵣ · b − targetᵣ)².

Most models have no other priors on b, and a small fit would spend a third of its time differentiating these one by one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.linalg.factors import JointFactor
from pyro_regression.model.terms import EntryPrior, LinearPrior, LocationScale, RowPrior
from pyro_regression.priors.kinds import NORMAL


def is_fixed_normal(prior: LinearPrior[Any]) -> bool:
    density = prior.density
    return isinstance(density, LocationScale) and density.kind == NORMAL and density.learned is None


class FixedNormals(NamedTuple):
    """Any other prior has a precision or a weight of zero here."""

    peak: Tensor
    precisions: Tensor  # (b)
    centres: Tensor
    rows: Tensor  # (row prior, b)
    weights: Tensor
    targets: Tensor

    @classmethod
    def of(cls, on_entries: Sequence[EntryPrior], on_rows: Sequence[RowPrior], zeros: Tensor) -> Self:
        """`zeros` has the shape of b."""
        rows = torch.cat([zeros[None][:0], *(prior.row for prior in on_rows)])
        own = cls(zeros.new_zeros(()), zeros.clone(), zeros.clone(), rows, *zeros.new_zeros(2, len(rows)))
        for prior in filter(is_fixed_normal, on_entries):
            own.precisions[prior.entries] = prior.precisions({})
            own.centres[prior.entries] = prior.centre
            own.peak.add_(prior.log_prob(prior.density.loc, {}))
        for at, on_row in enumerate(on_rows):
            if is_fixed_normal(on_row):
                density = on_row.density.rough
                own.weights[at] = density.precisions({})
                own.targets[at] = density.loc - on_row.offset
                own.peak.add_(density.log_prob(density.loc, {}))
        return own

    def log_prob(self, b: Tensor) -> Tensor:
        of_rows = (b @ self.rows.T - self.targets).square() @ self.weights
        return self.peak.sub((b - self.centres).square() @ self.precisions + of_rows, alpha=0.5)

    def expected_log_prob(self, b: Tensor, factor: JointFactor | None) -> Tensor:
        """Under the guide with this mean of b, and this factor."""
        if factor is None:
            return self.log_prob(b)
        of_rows = factor.conditional.transpose_times(self.rows).square().sum(1) + (
            self.rows @ factor.loading
        ).square().sum(1)
        return self.log_prob(b) - (factor.variances()[: len(b)] @ self.precisions + of_rows @ self.weights) / 2

    def gradient(self, b: Tensor) -> Tensor:
        return self.precisions * (self.centres - b) + (self.weights * (self.targets - self.rows @ b)) @ self.rows
