"""Rows in bins, within which the average response can be set against the average fitted mean."""

from typing import NamedTuple, Self

import numpy as np

from pyro_regression.data import Rows
from pyro_regression.data.labels import values_of
from pyro_regression.families import Family
from pyro_regression.results.plots.canvas import sampled
from pyro_regression.results.result import Result

MOST_ROWS, ENOUGH_DRAWS = 200_000, 400  # for the fitted means of a plot
ROWS_IN_A_BIN, EVENTS_IN_A_BIN = 30, 8  # on average, at least
ERRORS = 2  # standard errors to each side
MANY_ZEROS = 0.05  # of the rows


def are_events(family: Family, rows: Rows) -> bool:
    """Whether single rows say little to the eye, since they are classes, successes, or often zero."""
    is_often_zero = family.link != "identity" and float((rows.vectors["y"] == 0).double().mean()) > MANY_ZEROS
    return bool(family.labels) or family.takes_labels or family.takes_trials or is_often_zero


class Fitted(NamedTuple):
    """The responses and their means. Successes are shares of their trials, which then count as weights."""

    y: np.ndarray
    mean: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, fit: Result, rows: Rows) -> list[Self]:
        """One for each class, if there are any."""
        is_linear = fit.model.family.link == "identity"
        mean = (fit.at_the_means if is_linear else fit.predictor.thinned(ENOUGH_DRAWS)).expected(rows)
        y, ones = rows.vectors["y"].numpy(), np.ones(len(rows))
        weights, trials = (rows.vectors[x].numpy() if x in rows.vectors else ones for x in ("weights", "trials"))
        if labels := fit.model.family.labels:
            return [cls(1.0 * (y == value), own, weights) for value, own in zip(values_of(labels), mean.T, strict=True)]
        return [cls(y / trials, mean / trials, weights * trials)]

    def rows(self, chosen: np.ndarray) -> "Fitted":
        return Fitted(self.y[chosen], self.mean[chosen], self.weights[chosen])

    def bins_by(self, values: np.ndarray, most: int) -> np.ndarray:
        """Each row's, of about equal weight. Rare events get fewer."""
        size = max(len(values), self.weights.sum())
        events = size * np.average(self.y != 0, weights=self.weights)
        count = int(np.clip(min(size / ROWS_IN_A_BIN, events / EVENTS_IN_A_BIN), 2, most))
        distinct, places = np.unique(values, return_inverse=True)
        if len(distinct) <= count:
            return places
        edges = np.quantile(values, np.arange(1, count) / count, method="inverted_cdf", weights=self.weights)
        return np.searchsorted(edges, values)


class Averages(NamedTuple):
    """In each bin."""

    at: np.ndarray
    mean: np.ndarray  # fitted
    y: np.ndarray
    lower: np.ndarray  # of y's average
    upper: np.ndarray

    @classmethod
    def of(cls, fitted: Fitted, at: np.ndarray, bins: np.ndarray, family: Family) -> Self:
        bins = np.unique(bins, return_inverse=True)[1]
        counts = np.bincount(bins, fitted.weights)

        def average(values: np.ndarray) -> np.ndarray:
            return np.bincount(bins, fitted.weights * values) / counts

        y, mean = average(fitted.y), average(fitted.mean)
        if family.labels or family.takes_labels or family.takes_trials:
            return cls(average(at), mean, y, *_wilson(y, counts))
        variances = average((fitted.y - fitted.mean - (y - mean)[bins]) ** 2)
        error = ERRORS * np.sqrt(variances / np.maximum(counts - 1, counts / 2))
        return cls(average(at), mean, y, y - error, y + error)


def _wilson(shares: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval of Wilson (1927), which has a width even where a bin has no successes."""
    pull = ERRORS**2 / counts
    centre = (shares + pull / 2) / (1 + pull)
    error = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    return np.minimum(centre - error, shares).clip(min=0), np.maximum(centre + error, shares).clip(max=1)


def for_bins(rows: Rows) -> Rows:
    return sampled(rows, MOST_ROWS)


def response_label(fit: Result) -> str:
    """Of a mean."""
    if len(fit.classes):
        return "probability"
    if fit.sample.labels:
        return f"P({fit.model.response} = {fit.sample.labels[1]})"
    if fit.model.family.takes_labels:
        return f"P({fit.model.response} = 1)"
    return f"{fit.model.response} / trials" if fit.model.family.takes_trials else fit.model.response
