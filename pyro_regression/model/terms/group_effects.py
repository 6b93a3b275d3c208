"""Effects that vary by the level of a grouping factor.

Level j has a vector of effects uⱼ = Λ(θ) vⱼ with vⱼ standard Normal, as in lme4 (Bates et al. 2015), and adds z · uⱼ to
the linear predictor of each of its rows. Λ is the Cholesky factor of their covariance, so that an sd near zero is no
special case. Its correlations are built from canonical partial correlations, which are scalar sites like any other
hyperparameter, and are independent under the LKJ prior (Lewandowski, Kurowicka and Joe 2009).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.data.structure import Grouping
from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.base import Parameter, Sampler, Term
from pyro_regression.model.terms.predictors import LinearPredictor
from pyro_regression.tensors import total


def runs(grouping: Grouping) -> list[range]:
    """Of the columns whose effects are correlated."""
    return [range(*ends) for ends in pairwise(accumulate(grouping.blocks, initial=0))]


def pairs(grouping: Grouping) -> Iterator[tuple[int, int]]:
    return (pair for run in runs(grouping) for pair in combinations(run, 2))


def label(predictor: LinearPredictor, grouping: Grouping, *columns: int) -> str:
    """Of an sd or a correlation, as in "intercept,Days|Subject"."""
    return f"{','.join(predictor.title(grouping.columns[at]) for at in columns)}|{grouping.name}"


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupEffects(Term):
    """The site `standard[g]` is v, under a plate of the levels, and `effect[g]` is u. It has no part in b.

    Λ is that of the *centred* effects, which multiply z − centre. They differ from u only in the intercept's.
    """

    predictor: LinearPredictor
    grouping: Grouping
    centre: Tensor  # (column)
    sds: tuple[Hyperparameter | Tensor, ...]  # for each column, learned or fixed
    partial_correlations: tuple[Hyperparameter, ...]  # for each of `pairs`

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:  # type: ignore[override]
        return (*(sd for sd in self.sds if isinstance(sd, Hyperparameter)), *self.partial_correlations)

    @property
    def unit(self) -> Tensor:  # type: ignore[override]
        return self.centre[:0]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.grouping.levels), len(self.grouping.columns)

    @property
    def name(self) -> str:
        """The grouping factor's, after that of any parameter or class."""
        return self.grouping.name if self.predictor.name is None else f"{self.predictor.name}|{self.grouping.name}"

    def label(self, *columns: int) -> str:
        return label(self.predictor, self.grouping, *columns)

    @property
    def effects(self) -> Parameter:
        columns = tuple(map(self.predictor.title, self.grouping.columns))
        return Parameter(f"effect[{self.name}]", f"level[{self.grouping.name}]", self.grouping.levels, columns)

    @property
    def standard(self) -> Parameter:
        return Parameter(f"standard[{self.name}]", self.effects.plate, self.effects.labels, self.effects.columns)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.effects,)

    @property
    def latents(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def reported(self) -> tuple[Parameter, ...]:
        """The sds that are learned, and the correlations, of u."""
        learned = [at for at, sd in enumerate(self.sds) if isinstance(sd, Hyperparameter)]
        sds = [f"sd[{self.label(at)}]" for at in learned]
        return tuple(map(Parameter, [*sds, *(f"corr[{self.label(*pair)}]" for pair in pairs(self.grouping))]))

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        standard = sampler(self.standard, dist.Normal(torch.zeros_like(self.centre), 1.0).to_event(1))
        return {self.effects.name: self.from_standard(standard, sites)}

    def effect(self, sites: Sites, X: Any) -> Tensor:
        by_level = sites[self.effects.name].movedim((-2, -1), (0, 1))  # so that a level's draws are fetched together
        by_row = by_level.reshape(*by_level.shape[:2], -1).index_select(0, self.grouping.codes(X))
        products = [draws * z[:, None] for draws, z in zip(by_row.unbind(1), self.grouping.design(X).T, strict=True)]
        return total(products).T.reshape(*by_level.shape[2:], len(X))

    def derived(self, sites: Sites) -> Sites:
        if not (own := [parameter.name for parameter in self.reported if parameter.name not in sites]):
            return {}
        factor = self.uncentred(self.factor(sites).mT).mT
        sds = factor.norm(dim=-1)
        directions = factor / sds[..., None]
        values = {f"sd[{self.label(at)}]": sd for at, sd in enumerate(sds.unbind(-1))}
        for first, second in pairs(self.grouping):
            correlation = torch.linalg.vecdot(directions[..., first, :], directions[..., second, :])
            values[f"corr[{self.label(first, second)}]"] = correlation
        return {name: values[name] for name in own}

    def factor(self, sites: Sites) -> Tensor:
        """Λ (…, column, column), for scalar sites of the shape (…)."""
        sds = [sites[sd.name] if isinstance(sd, Hyperparameter) else sd for sd in self.sds]
        if len(sds) == 1:
            return sds[0][..., None, None]
        entries = [[self.centre.new_zeros(())] * len(sds) for _ in sds]
        for (column, row), partial in zip(pairs(self.grouping), self.partial_correlations, strict=True):
            correlation = sites[partial.name]
            entries[row][column] = sds[row] * correlation
            sds[row] = sds[row] * (1 - correlation.square()).sqrt()  # what the earlier columns leave unexplained
        for at, sd in enumerate(sds):
            entries[at][at] = sd
        flat = torch.broadcast_tensors(*(entry for row in entries for entry in row))
        return torch.stack(flat, dim=-1).unflatten(-1, (len(sds), len(sds)))

    def from_standard(self, standard: Tensor, sites: Sites) -> Tensor:
        """u (…, level, column), for scalar sites of the shape (…, 1)."""
        return self.uncentred(torch.linalg.vecdot(self.factor(sites), standard[..., None, :]))

    def uncentred(self, centred: Tensor) -> Tensor:
        """u, for centred effects (…, column)."""
        if len(self.centre) == 1:
            return centred
        return torch.cat([centred[..., :1] - (centred @ self.centre)[..., None], centred[..., 1:]], dim=-1)
