"""Apply draws of the parameters to rows, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.alerts import listing
from pyro_regression.data import Block, Rows
from pyro_regression.data.labels import labelled
from pyro_regression.families.links import LINKS
from pyro_regression.hardware import CPU
from pyro_regression.linalg import stacks
from pyro_regression.linalg.quadrature import cubature
from pyro_regression.model import Model, Sites
from pyro_regression.model.terms import Sampler
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.unseen import effects_for_rows
from pyro_regression.workspace import workspace

Kind: TypeAlias = str  # "response", "mean", "linear", or a parameter that has a formula

THETA = "θ"  # its key among the sites
ROWS_AT_ONCE = 128  # that are taken with all the draws, out of a block of moments


class Shortcut(NamedTuple):
    """When the first two moments of what the mean response depends on stand in for all the draws."""

    fewest_rows: int  # for fewer, the draws cost little
    widest: float  # sd


# With one such value that is right to 1e-6. Several are seldom all so narrow, and are right to 1e-5.
WITH_ONE, WITH_SEVERAL = Shortcut(65, 0.03), Shortcut(2000, 0.1)


class Nodes(NamedTuple):
    """The family's arguments (row, node), at a quadrature rule for each row's Normal approximation."""

    eta: Tensor
    parameters: dict[str, Tensor]
    sds: Tensor  # (value, row): of the linear predictors, and then of any entries of θ


@dataclass(frozen=True)
class Predictor:
    """What the methods compute for a block has a row per row of the data, and a column per draw."""

    model: Model
    sites: dict[str, Tensor]  # (draw, …)
    seed: int | None = None  # of the effects of unseen levels. Without one they are zero, as for a mean or a point

    @classmethod
    def of(cls, model: Model, sites: dict[str, np.ndarray], seed: int | None) -> Self:
        return cls(model, {name: torch.from_numpy(values) for name, values in sites.items()}, seed)

    def __len__(self) -> int:
        return len(self.sites[self.model.coefficients.site])

    def take(self, draws: Tensor) -> Self:
        return replace(self, sites={name: values[draws] for name, values in self.sites.items()})

    def spread_draws(self, count: int) -> Tensor:
        """The places of so many, evenly spaced."""
        return torch.linspace(0, len(self) - 1, count, dtype=torch.float64, device=CPU).long()

    def thinned(self, most: int) -> Self:
        return self if len(self) <= most else self.take(self.spread_draws(most))

    def expected(self, rows: Rows) -> np.ndarray:
        """The mean response, averaged over the draws. For classes it is (row, class)."""
        family = self.model.family
        size = len(family.predictors) + (len(self.model.free) if family.mean_needs_parameters else 0)
        shortcut = WITH_ONE if size == 1 else WITH_SEVERAL
        if not self.has_few_columns or len(rows) < shortcut.fewest_rows:
            return self.over(rows, self._mean_of_draws)
        nodes, weights = cubature((2,) * size, 2**size, CPU)

        def from_moments(block: Block) -> Tensor:
            eta, parameters, sds = self.at_nodes(block, nodes)
            result = torch.tensordot(family.mean(eta, **parameters), weights, dims=([1], [0]))
            return amended(result, sds.amax(0) > shortcut.widest, block, self._mean_of_draws)

        return self.over(rows, from_moments, width=self.model.layout.size + 8 * size)

    def sds(self, rows: Rows) -> np.ndarray:
        """The sd of a new response."""

        def compute(block: Block) -> Tensor:
            response = self.distribution(block)
            variance = response.variance.mean(1) + response.mean.var(1, correction=0)
            return variance.nan_to_num(torch.inf, torch.inf).sqrt()

        return self.over(rows, compute)

    def draws(self, rows: Rows, kind: Kind, seed: int) -> np.ndarray:
        """(draw, row, …). Classes are the numbers that stand for them."""
        # Other rows get other noise, or draws made in batches would be correlated.
        predictive = {name: vector for name, vector in rows.vectors.items() if name in ("offset", "trials")}
        with Seeded(derived_seed(seed, replace(rows, vectors=predictive).digest())):
            return self.over(rows, self.of_kind(kind)).swapaxes(0, 1)

    def labelled_draws(self, rows: Rows, kind: Kind, seed: int) -> np.ndarray:
        draws, labels = self.draws(rows, kind, seed), self.model.family.labels
        return labelled(draws, labels) if labels and kind == "response" else draws

    def arguments(self, block: Block) -> tuple[Tensor, dict[str, Tensor]]:
        """Of the family's methods, without any censoring."""
        return self.model.arguments(self.etas(block), self.sites, _trials(block))

    def distribution(self, block: Block) -> Distribution:
        eta, parameters = self.arguments(block)
        return self.model.family.distribution(eta, **parameters)

    def linear(self, block: Block) -> Tensor:
        """The main linear predictor, or that of each class."""
        eta, _ = self.arguments(block)
        if (cutpoints := self.model.layout.cutpoints) is not None:
            return eta - self.sites[cutpoints.site]
        return eta.movedim(0, -1) if self.model.family.has_predictor_per_class else eta

    def mean(self, block: Block) -> Tensor:
        eta, parameters = self.arguments(block)
        return self.model.family.mean(eta, **parameters)

    def response(self, block: Block) -> Tensor:
        eta, parameters = self.arguments(block)
        return self.model.family.sample(eta, **parameters)

    def parameter(self, name: str, block: Block) -> Tensor:
        family = self.model.family
        return LINKS[family.link_of(name)].inverse(self.etas(block)[family.predictors.index(name)])

    def log_likelihood(self, block: Block, etas: list[Tensor] | None = None) -> Tensor:
        """At the rows' own linear predictors, or at others."""
        assert block.y is not None
        conditions = {name: vector[:, None] for name, vector in block.conditions.items()}
        values = self.model.distribution(etas or self.etas(block), self.sites, conditions).log_prob(block.y[:, None])
        return values if block.weights is None else values * block.weights[:, None]

    def over(self, rows: Rows, compute: Callable[[Block], Tensor], width: int | None = None) -> np.ndarray:
        """Stack what `compute` gives for each block of `rows`, using `width` numbers a row or else one per draw."""
        width, start, result = width or len(self) * max(len(self.model.family.labels), 1), 0, None
        with workspace(len(rows) * (width + len(rows.names))):
            for block in rows.blocks(CPU, width, sparse=True) if len(rows) else [rows.block(CPU)]:
                values = compute(block).numpy()
                result = np.empty((len(rows), *values.shape[1:])) if result is None else result
                result[start : (start := start + len(values))] = values
        assert result is not None
        return result

    def of_kind(self, kind: Kind) -> Callable[[Block], Tensor]:
        kinds = {"response": self.response, "mean": self.mean, "linear": self.linear}
        kinds |= {name: partial(self.parameter, name) for name in self.model.family.formulas}
        if not isinstance(kind, str) or kind not in kinds:
            raise ValueError(f"kind must be one of {listing(kinds)}, not {kind!r}.")
        return kinds[kind]

    @property
    def has_few_columns(self) -> bool:
        """Whether a row's moments are much cheaper than its draws."""
        return not self.model.layout.groups and len(self) > 4 * self.model.layout.size

    def moments(self, block: Block, size: int) -> tuple[Tensor, Tensor]:
        """Each row's mean and covariance of its linear predictors and the family's θ, or of the first `size`."""
        if self.has_few_columns:
            mean, root = self._site_moments
            means = self.model.linear_predictors(mean, block.X, block.offset)
            loadings = self.model.linear_predictors(root, block.X)
            for at, predictor in enumerate(self.model.layout.predictors):
                if predictor.offset is not None:
                    loadings[at] = loadings[at] - block.X[:, predictor.offset]
            means += mean[THETA].split(1, dim=1)
            loadings += root[THETA].split(1, dim=1)
        else:
            draws = [*(eta.T for eta in self.etas(block)), *self._theta.split(1, dim=1)]
            means = [each.mean(0, keepdim=True) for each in draws]
            loadings = [(each - own) / len(self) ** 0.5 for each, own in zip(draws, means, strict=True)]

        covariance = means[0].new_zeros(size, size, len(block.X))
        for first, second in combinations_with_replacement(range(size), 2):
            covariance[second, first] = torch.einsum("ri,ri->i", loadings[first], loadings[second])
        return torch.cat([each.expand(1, len(block.X)) for each in means[:size]]), covariance

    def at_nodes(self, block: Block, nodes: Tensor) -> Nodes:
        """For standard Normal `nodes` (node, value). If those are only of the linear predictors, θ is at its mean."""
        mean, covariance = self.moments(block, nodes.shape[1])
        values = mean[..., None] + stacks.cholesky(covariance).mT @ nodes.T
        etas, theta = values.tensor_split([len(self.model.layout.predictors)])
        sites = self.model.free.constrain(theta.movedim(0, -1) if len(theta) else self._theta.mean(0, keepdim=True))
        return Nodes(*self.model.arguments(list(etas), sites, _trials(block)), stacks.diagonal(covariance).sqrt())

    def etas(self, block: Block) -> list[Tensor]:
        """Each linear predictor."""
        sites, X = self._linear_sites, block.X
        for term in self.model.layout.groups:
            if ((codes := term.grouping.codes(block.X)) < 0).any():
                X = X.clone()
                effects, X[:, term.grouping.start] = effects_for_rows(term, self.sites | sites, codes, self.seed)
                sites = sites | {term.effects.name: effects}
        return [eta.T for eta in self.model.linear_predictors(sites, X, block.offset)]

    def _mean_of_draws(self, block: Block) -> Tensor:
        return self.mean(block).mean(1)

    @cached_property
    def _linear_sites(self) -> Sites:
        """Those that the linear predictors read, each (draw, entry…), with an entry's draws side by side in memory."""
        layout = self.model.layout
        names = [
            *(term.site for term in layout.coefficients),
            *(each.name for term in layout.terms for each in term.parameters),
        ]
        return {name: torch.atleast_2d(self.sites[name].movedim(0, -1)).contiguous().movedim(-1, 0) for name in names}

    @cached_property
    def _theta(self) -> Tensor:
        """The family's (draw, entry)."""
        none = torch.zeros(len(self), 0, dtype=torch.float64, device=CPU)
        return torch.column_stack([none, *self.model.free.unconstrain(self.sites)])

    @cached_property
    def _site_moments(self) -> tuple[Sites, Sites]:
        """The mean of both over the draws, and a few vectors whose outer products sum to their covariance."""
        sites = self._linear_sites | {THETA: self._theta}
        draws = torch.cat(list(sites.values()), dim=1)
        mean = draws.mean(0, keepdim=True)
        root = torch.linalg.qr(draws - mean, mode="r").R / len(self) ** 0.5
        widths = [site.shape[1] for site in sites.values()]
        of_mean, of_root = (dict(zip(sites, each.split(widths, 1), strict=True)) for each in (mean, root))
        return of_mean, of_root


def drawn_sites(model: Model, sampler: Sampler, count: int) -> Sites:
    """Each (draw, …), from a sampler that gives a site outside any plate as (draw, 1, …), as Pyro's particles are."""
    sites = model.sample_latents(sampler)
    is_plated = {each.name for term in model.layout.terms for each in term.parameters if each.plate is not None}
    by_draw = {name: x if name in is_plated or x.ndim < 2 else x[:, 0] for name, x in sites.items()}
    return by_draw | {term.site: sites[term.site].expand(count, -1) for term in model.layout.coefficients}


def amended(result: Tensor, where: Tensor, block: Block, compute: Callable[[Block], Tensor]) -> Tensor:
    """`result` with some rows computed from the draws after all."""
    for rows in where.nonzero()[:, 0].split(ROWS_AT_ONCE) if where.any() else ():
        result[rows] = compute(block.rows(rows))
    return result


def _trials(block: Block) -> dict[str, Tensor]:
    return {} if block.trials is None else {"trials": block.trials[:, None]}
