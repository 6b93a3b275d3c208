"""Central intervals for each row. A row's bounds never depend on which other rows are asked for."""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.data.labels import values_of
from pyro_regression.hardware import CPU
from pyro_regression.linalg.quadrature import product_quadrature
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.prediction import ROWS_AT_ONCE, Kind, Predictor, amended
from pyro_regression.results.quantiles import Guess, Mixture
from pyro_regression.workspace import workspace

NODES = 3  # of Gauss–Hermite quadrature, for each linear predictor and each of the family's parameters
# While the posterior moves a bound's Normal score z by an sd under this over |z|, its own shape hardly matters: a
# skewness of 0.5 changes the tail's probability by 0.5 · AGREEMENT³ / 6 of itself, which is about 1%.
AGREEMENT = 0.5
LEAST_SCORE = 1.5  # near the median, other terms of that expansion lead
WIDEST_UNDER_A_LINK = 0.5  # sd of the linear predictor
NEGLIGIBLE_DOUBT = 0.1  # an sd of the linear predictor, in sds of the noise, that widens it by half a percent
IN_EACH_TAIL, MOST_REPEATS = 200, 1000  # simulated responses, and how many of those one draw may give


def tail_of(prob: float) -> float:
    """The probability on each side of a central interval."""
    if isinstance(prob, str) or not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, as 0.9 does, not {prob!r}.")
    return (1 - prob) / 2


def intervals(predictor: Predictor, rows: Rows, kind: Kind, tail: float, seed: int) -> np.ndarray:
    """The quantiles at `tail` and at 1 − `tail`, in a last dimension."""
    draws_of, levels, family = predictor.of_kind(kind), (tail, 1 - tail), predictor.model.family
    if kind != "response":
        return predictor.over(rows, lambda block: _sample_quantiles(draws_of(block), levels))
    if family.has_predictor_per_class:
        raise ValueError(
            "Classes without an order have no interval. predict gives their probabilities, and kind='mean' "
            "intervals for those."
        )
    if family.labels:
        positions = (predictor.expected(rows).cumsum(1)[:, :-1, None] < levels).sum(1)
        return np.array(values_of(family.labels))[positions]

    with workspace(0):
        response = _Response(predictor, levels)
        has_cdf = response.about_zero().has_cdf()
    if not has_cdf:
        return predictor.over(rows, partial(response.simulated_bounds, seed=seed))
    if not predictor.has_few_columns:
        return predictor.over(rows, response.bounds)
    if family.additive:
        with workspace(0):
            noise = response.noise_quantiles()
        return predictor.over(rows, partial(response.widened_noise, noise=noise), len(rows.names) + 8)
    return predictor.over(rows, response.bounds, len(rows.names) + 4 * len(response.node_weights))


class _Response:
    """Quantiles of a new response, at two `levels`."""

    def __init__(self, predictor: Predictor, levels: tuple[float, float]) -> None:
        self.predictor, self.levels = predictor, levels
        self.family = predictor.model.family
        orders = (NODES,) * (len(self.family.predictors) + len(predictor.model.free))
        self.nodes, self.node_weights = product_quadrature(orders, CPU)
        self.draw_weights = self.node_weights.new_full((len(predictor),), 1 / len(predictor))

    def bounds(self, block: Block) -> Tensor:
        """From a few quadrature nodes where those agree, and otherwise from all the draws."""
        eta, parameters, sds = self.predictor.at_nodes(block, self.nodes)
        rough = Mixture(self.family, eta, parameters, self.node_weights)
        # A link can hide a wide posterior's tail from the nodes.
        under_links = sds[int(self.family.link == "identity") : len(self.family.predictors)]
        columns = []
        for level in self.levels:
            found = rough.quantile(level, rough.first_guess())
            is_sure = rough.disagreement(found.y) < AGREEMENT / max(abs(NormalDist().inv_cdf(level)), LEAST_SCORE)
            is_sure &= (under_links < WIDEST_UNDER_A_LINK).all(0)
            for rows in (~is_sure).nonzero()[:, 0].split(ROWS_AT_ONCE) if not is_sure.all() else ():
                exact = Mixture(self.family, *self.predictor.arguments(block.rows(rows)), self.draw_weights)
                found.y[rows] = exact.quantile(level, Guess(found.y[rows], found.slope[rows])).y
            columns.append(found.y)
        return torch.column_stack(columns)

    def about_zero(self) -> Mixture:
        """Over the draws, for one row whose linear predictors are all zero."""
        zeros = torch.zeros_like(self.draw_weights)[None]
        trials = {"trials": zeros[:, :1] + 1} if self.family.takes_trials else {}
        arguments = self.predictor.model.arguments([zeros] * len(self.family.predictors), self.predictor.sites, trials)
        return Mixture(self.family, *arguments, self.draw_weights)

    def noise_quantiles(self) -> Tensor:
        """For an additive family: the noise's quantiles at the two levels, and at one sd to each side."""
        noise = self.about_zero()
        return torch.cat([noise.quantile(level, noise.first_guess()).y for level in (*self.levels, 0.159, 0.841)])

    def widened_noise(self, block: Block, noise: Tensor) -> Tensor:
        """Where a fit is all but sure of a row, as on tall data, its doubt only widens the noise a little."""
        (mean,), ((variance,),) = self.predictor.moments(block, 1)
        doubt = 2 * variance.sqrt() / (noise[3] - noise[2])
        bounds = mean[:, None] + noise[:2] * (1 + doubt**2).sqrt()[:, None]
        return amended(bounds, doubt > NEGLIGIBLE_DOUBT, block, self.bounds)

    def simulated_bounds(self, block: Block, seed: int) -> Tensor:
        """For a family of the user's whose distribution function is not known. Each row has noise of its own."""
        repeats = min(math.ceil(IN_EACH_TAIL / (self.levels[0] * len(self.predictor))), MOST_REPEATS)
        bounds = self.node_weights.new_empty(len(block.X), 2)
        every_row = Mixture(self.family, *self.predictor.arguments(block), self.draw_weights)
        for row in torch.arange(len(block.X), device=CPU)[:, None]:
            own = every_row.rows(row)
            with Seeded(derived_seed(seed, f"{own.eta[0, 0]:.6g}")):
                sample = self.family.sample(own.eta.expand(repeats, -1), **own.parameters).numpy()
            bounds[row] = torch.from_numpy(np.quantile(sample, self.levels, method="inverted_cdf"))
        return bounds


def _sample_quantiles(draws: Tensor, levels: tuple[float, float]) -> Tensor:
    """As NumPy's, for each row. Selecting is faster than the sort that it does."""
    values, columns = draws.movedim(1, -1).contiguous().numpy(), []
    for level in levels:
        below, share = divmod(level * (values.shape[-1] - 1), 1)
        values.partition(int(below), axis=-1)
        low = values[..., int(below)].copy()
        columns.append(low + share * (values[..., int(below) + 1 :].min(-1) - low) if share else low)
    return torch.from_numpy(np.stack(columns, axis=-1))
