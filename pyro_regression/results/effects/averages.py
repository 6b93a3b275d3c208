"""The mean response, averaged over rows that have been changed: the g-formula (Robins 1986).

    A(draw, subgroup) = Σᵢ wᵢ · E[y | changed xᵢ, draw] / Σᵢ wᵢ · trialsᵢ

Under the identity link the rows are summed before the draws are applied. Under any other, the posterior of tall data is
so narrow that an effect is all but linear in the parameters. It is then computed for a few draws and regressed on them.
If that leaves next to nothing unexplained, the regression gives the other draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data import Block, Data, Rows
from pyro_regression.data.structure import Groups, check_groups_choice
from pyro_regression.hardware import CPU
from pyro_regression.results.intervals import tail_of
from pyro_regression.results.prediction import Predictor
from pyro_regression.results.report import summarised
from pyro_regression.results.result import Result
from pyro_regression.results.subgroups import Subgroups, subgroups
from pyro_regression.results.unseen import effects_for_rows
from pyro_regression.results.variables import Variables
from pyro_regression.workspace import reserved_heap, workspace

MOST_NUMBERS = 40_000_000  # draws × averages
FEW_NUMBERS = 20_000_000  # rows × draws, up to which every draw is computed
SPARE_DRAWS = 60  # beyond the regression's coefficients, which measure what it leaves unexplained
UNEXPLAINED = 0.02  # of an sd. It moves a bound by less than the Monte Carlo error of 4,000 draws

# For a chunk of the rows: each changed version of them, and what its rows count for beside their weights.
Scenarios: TypeAlias = Callable[[slice], list[tuple[Rows, np.ndarray | float]]]
# From the averages (scenario, subgroup, draw, class) to the effects (effect, subgroup, draw, class).
Comparison: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Population:
    """The rows to average over."""

    fit: Result
    variables: Variables
    subgroups: Subgroups
    groups: Groups

    @classmethod
    def of(cls, fit: Result, x: str, by: Data, data: Data, groups: Groups, **per_row: Data) -> Self:
        check_groups_choice(groups)
        if data is not None:
            variables = Variables.of_data(fit.model, data, **per_row)
        elif any(values is not None for values in per_row.values()):
            raise ValueError("weights, offset and trials describe the rows of data=; pass that too.")
        else:
            rows = fit.training_rows("Pass the rows to average over as data=.")
            variables = Variables.of_training(fit, rows.counted())
        variables.require_known(x, *variables.in_the_offset)
        return cls(fit, variables.with_offset_following(x), subgroups(variables, by), groups)

    def rows(self, chunk: slice, x: str, values: object) -> Rows:
        return self.variables.rows(chunk, {x: values}, self.groups)

    def effects(self, scenarios: Scenarios, count: int, compare: Comparison) -> np.ndarray:
        """(subgroup, effect, class, draw), from `count` scenarios."""
        predictor = self.fit.predictor
        size = count * len(self.subgroups.keys) * max(len(self.fit.classes), 1)
        if size * len(predictor) > MOST_NUMBERS:
            raise ValueError(
                f"{size:,} averages of {len(predictor):,} draws each exceed the limit of {MOST_NUMBERS:,} numbers. "
                "Ask for fewer values or subgroups at once."
            )

        def at(draws: Predictor) -> Tensor:
            return compare(self._averages(draws, scenarios, count)).permute(1, 0, 3, 2)

        numbers = len(self.variables) * len(predictor)
        with workspace(numbers), reserved_heap(numbers):
            effects = _by_regression(at, predictor) if numbers > FEW_NUMBERS and not self._is_linear else None
            return (at(predictor) if effects is None else effects).numpy()

    def table(self, effects: np.ndarray, names: pd.Index | None, prob: float, threshold: float) -> pd.DataFrame:
        """A row for each subgroup, each effect if those have `names`, and each class."""
        keys = self.subgroups.keys
        for labels in (names, self.fit.classes):
            if labels is not None and len(labels):
                keys = pd.concat(
                    [keys.loc[keys.index.repeat(len(labels))].reset_index(drop=True), _tiled(labels, len(keys))], axis=1
                )
        index = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.iloc[:, 0], tupleize_cols=False)
        draws = effects.reshape(len(index), -1).T
        table = summarised(pd.Series(draws.mean(0), index), None if self.fit.is_point else draws, tail_of(prob))
        return table if self.fit.is_point else table.assign(prob_above=(draws > threshold).mean(0))

    @property
    def _is_linear(self) -> bool:
        return self.fit.model.family.link == "identity"

    def _averages(self, predictor: Predictor, scenarios: Scenarios, count: int) -> Tensor:
        """(scenario, subgroup, draw, class)."""
        size, classes = len(self.subgroups.keys), max(len(self.fit.classes), 1)
        sums = torch.zeros(count, size, len(predictor) * classes, dtype=torch.float64, device=CPU)
        totals = sums.new_zeros(size)
        add = _add_linear_means if self._is_linear else _add_means
        for chunk in self.variables.chunks():
            codes = torch.tensor(self.subgroups.codes[chunk], device=CPU)
            for own_sums, (rows, factor) in zip(sums, scenarios(chunk), strict=True):
                weights = rows.vectors.get("weights", sums.new_ones(len(rows)))
                add(own_sums, predictor, rows, codes, weights * sums.new_tensor(factor))
            totals.index_add_(0, codes, weights * rows.vectors.get("trials", 1.0))
        if not totals.all():
            raise ValueError("Every row of a subgroup has a weight of zero, or no trials; leave those rows out.")
        return (sums / totals[:, None]).unflatten(2, (len(predictor), classes))


def check_table_arguments(prob: float, threshold: float | None) -> None:
    """Those of `Population.table`, before the work that leads up to it."""
    tail_of(prob)
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(f"threshold must be a number, not {threshold!r}.")


def _tiled(labels: pd.Index, times: int) -> pd.DataFrame:
    return labels[np.tile(np.arange(len(labels)), times)].to_frame(index=False)


def _add_means(sums: Tensor, predictor: Predictor, rows: Rows, codes: Tensor, weights: Tensor) -> None:
    start = 0
    for block in rows.blocks(CPU, sums.shape[1]):
        own = slice(start, start := start + len(block.X))
        means = predictor.mean(block).flatten(1)
        if len(sums) == 1:
            sums[0] += weights[own] @ means
        else:
            sums.index_add_(0, codes[own], means * weights[own, None])


def _add_linear_means(sums: Tensor, predictor: Predictor, rows: Rows, codes: Tensor, weights: Tensor) -> None:
    """The same from each subgroup's mean row, and from its sums over each level's rows."""
    block, layout = rows.block(CPU), predictor.model.layout
    offset = torch.zeros_like(weights) if block.offset is None else block.offset
    columns = torch.column_stack([torch.ones_like(weights), offset, block.X[:, : layout.width]]) * weights[:, None]
    totals = columns.new_zeros(len(sums), columns.shape[1]).index_add_(0, codes, columns)
    means = (totals / totals[:, :1]).nan_to_num(0)
    X = pad(means[:, 2:], (0, block.X.shape[1] - layout.width))  # with no group effects
    sums += totals[:, :1] * predictor.etas(Block(X, offset=means[:, 1]))[0]

    for term in (term for term in layout.groups if term.predictor.position == 0):
        effects, levels = effects_for_rows(term, predictor.sites, term.grouping.codes(block.X), predictor.seed)
        for own, column in zip(effects.unbind(2), term.grouping.design(block.X).T, strict=True):
            size = len(sums), own.shape[1]
            by_level = torch.sparse_coo_tensor(
                torch.stack([codes, levels]), column * weights, size, device=CPU, check_invariants=False
            )
            sums += by_level.coalesce() @ own.T.contiguous()


def _by_regression(at: Callable[[Predictor], Tensor], predictor: Predictor) -> Tensor | None:
    """`at(predictor)`, whose last dimension is the draws. None if it is not linear, or that would save little."""
    effects = {term.effects.name for term in predictor.model.layout.groups}
    most = len(predictor) // 4 - SPARE_DRAWS
    sites = {name: x.reshape(len(predictor), -1) for name, x in predictor.sites.items()}
    if sum(x.shape[1] for x in sites.values()) > most:  # an average over many levels sees little but their moments
        for name in effects:
            sites[name] = torch.cat([predictor.sites[name].mean(1), predictor.sites[name].norm(dim=1)], dim=1)
    parameters = torch.cat(list(sites.values()), dim=1)
    if parameters.shape[1] > most:
        return None

    spread = parameters.std(0)
    standard = ((parameters - parameters.mean(0)) / spread)[:, spread > 0]
    design = pad(standard, (1, 0), value=1.0)
    chosen = predictor.spread_draws(design.shape[1] + SPARE_DRAWS)
    known = at(predictor.take(chosen))
    by_draw = known.flatten(0, -2).T
    fitted = design @ torch.linalg.lstsq(design[chosen], by_draw, driver="gelsd").solution
    unexplained = (by_draw - fitted[chosen]).norm(dim=0) / SPARE_DRAWS**0.5
    is_linear = unexplained <= UNEXPLAINED * by_draw.std(0)
    return fitted.T.unflatten(0, known.shape[:-1]) if is_linear.all() else None
