"""Central intervals for each row. A row's bounds never depend on which other rows are asked for."""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.hardware import CPU
from pyro_regression.linalg.dense import psd_root
from pyro_regression.linalg.quadrature import product_quadrature
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.prediction import ROWS_AT_ONCE, Kind, Predictor, amended
from pyro_regression.results.quantiles import Guess, Mixture
from pyro_regression.workspace import workspace

NODES = 3  # of Gauss–Hermite quadrature, for the linear predictor and for each of the family's parameters
# While the posterior moves a bound's Normal score z by an sd under this over |z|, its own shape hardly matters: a
# skewness of 0.5 changes the tail's probability by 0.5 · AGREEMENT³ / 6 of itself, which is about 1%.
AGREEMENT = 0.5
LEAST_SCORE = 1.5  # near the median, other terms of that expansion lead
WIDEST_UNDER_A_LINK = 0.5  # sd of the linear predictor
NEGLIGIBLE_DOUBT = 0.1  # an sd of the linear predictor, in sds of the noise, that widens it by half a percent
IN_EACH_TAIL, MOST_REPEATS = 200, 1000  # simulated responses, and how many of those one draw may give


def intervals(predictor: Predictor, rows: Rows, kind: Kind, tail: float, seed: int) -> np.ndarray:
    """Two columns: the quantiles at `tail` and at 1 − `tail`."""
    draws_of, levels = predictor.of_kind(kind), (tail, 1 - tail)
    if kind != "response":
        return predictor.over(rows, lambda block: _sample_quantiles(draws_of(block), levels))
    with workspace(0):
        response = _Response(predictor, levels)
        has_cdf = response.over_draws(torch.zeros(1, len(predictor), dtype=torch.float64, device=CPU)).has_cdf()
    if not has_cdf:
        return predictor.over(rows, partial(response.simulated_bounds, seed=seed))
    if not predictor.has_few_columns:
        return predictor.over(rows, response.bounds)
    if predictor.model.family.additive:
        with workspace(0):
            noise = response.noise_quantiles()
        return predictor.over(rows, partial(response.widened_noise, noise=noise), len(rows.names) + 8)
    return predictor.over(rows, response.bounds, len(rows.names) + 4 * len(response.node_weights))


class _Response:
    """Quantiles of a new response, at two `levels`."""

    def __init__(self, predictor: Predictor, levels: tuple[float, float]) -> None:
        self.predictor, self.levels = predictor, levels
        self.family = predictor.model.family
        self.eta_nodes, self.parameter_nodes, self.node_weights = _normal_approximation(predictor)

    def bounds(self, block: Block) -> Tensor:
        """From a few quadrature nodes where those agree, and otherwise from all the draws."""
        mean, sd = self.predictor.linear_moments(block)
        eta = torch.addr(mean[:, None], sd, self.eta_nodes)
        rough = Mixture(self.family, eta, self.parameter_nodes, self.node_weights, block.trials)
        columns = []
        for level in self.levels:
            found = rough.quantile(level, rough.first_guess())
            is_sure = rough.disagreement(found.y) < AGREEMENT / max(abs(NormalDist().inv_cdf(level)), LEAST_SCORE)
            if self.family.link != "identity":  # a link can hide a wide posterior's tail from the nodes
                is_sure &= sd < WIDEST_UNDER_A_LINK
            for rows in (~is_sure).nonzero()[:, 0].split(ROWS_AT_ONCE) if not is_sure.all() else ():
                part = block.rows(rows)
                exact = self.over_draws(self.predictor.linear(part), part.trials)
                found.y[rows] = exact.quantile(level, Guess(found.y[rows], found.slope[rows])).y
            columns.append(found.y)
        return torch.column_stack(columns)

    def over_draws(self, eta: Tensor, trials: Tensor | None = None) -> Mixture:
        if trials is None and self.family.takes_trials:
            trials = torch.ones_like(eta[:, 0])
        weights = torch.full_like(eta[0], 1 / eta.shape[1])
        return Mixture(self.family, eta, self.predictor.model.parameters(self.predictor.sites), weights, trials)

    def noise_quantiles(self) -> Tensor:
        """For an additive family: the noise's quantiles at the two levels, and at one sd to each side."""
        noise = self.over_draws(self.node_weights.new_zeros(1, len(self.predictor)))
        return torch.cat([noise.quantile(level, noise.first_guess()).y for level in (*self.levels, 0.159, 0.841)])

    def widened_noise(self, block: Block, noise: Tensor) -> Tensor:
        """Where a fit is all but sure of a row, as on tall data, its doubt only widens the noise a little."""
        mean, sd = self.predictor.linear_moments(block)
        doubt = 2 * sd / (noise[3] - noise[2])
        bounds = mean[:, None] + noise[:2] * (1 + doubt**2).sqrt()[:, None]
        return amended(bounds, doubt > NEGLIGIBLE_DOUBT, block, self.bounds)

    def simulated_bounds(self, block: Block, seed: int) -> Tensor:
        """For a family of the user's whose distribution function is not known. Each row has noise of its own."""
        repeats = min(math.ceil(IN_EACH_TAIL / (self.levels[0] * len(self.predictor))), MOST_REPEATS)
        bounds = self.node_weights.new_empty(len(block.X), 2)
        for row, eta in enumerate(self.predictor.linear(block)):
            trials = None if block.trials is None else block.trials[row]
            parameters = self.predictor.model.parameters(self.predictor.sites, trials)
            with Seeded(derived_seed(seed, f"{eta[0]:.6g}")):
                sample = self.family.sample(eta.expand(repeats, -1), **parameters).numpy()
            bounds[row] = torch.from_numpy(np.quantile(sample, self.levels, method="inverted_cdf"))
        return bounds


def _normal_approximation(predictor: Predictor) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """A product rule: standard Normal nodes for the linear predictor, the family's parameters there, and weights."""
    names = predictor.model.free.names
    noise, weights = product_quadrature((NODES,) * (1 + len(names)), CPU)
    sites = {}
    if names:
        logs = torch.stack([predictor.sites[name] for name in names]).log()
        root = psd_root(torch.atleast_2d(logs.cov(correction=0)))
        sites = dict(zip(names, (logs.mean(1) + noise[:, 1:] @ root).exp().T, strict=True))
    return noise[:, 0], predictor.model.parameters(sites), weights


def _sample_quantiles(draws: Tensor, levels: tuple[float, float]) -> Tensor:
    """As NumPy's, for each row. Selecting is faster than the sort that it does."""
    values, columns = draws.numpy(), []
    for level in levels:
        below, share = divmod(level * (values.shape[1] - 1), 1)
        values.partition(int(below), axis=1)
        low = values[:, int(below)].copy()
        columns.append(low + share * (values[:, int(below) + 1 :].min(1) - low) if share else low)
    return torch.from_numpy(np.column_stack(columns))
