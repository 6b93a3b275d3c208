"""The MAP over a grid of penalties, with its cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_regression.results.fit import Fit
from pyro_regression.results.plots.canvas import add_legend, axes_for, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED_CURVES, MOST_CURVES = 9, 300


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Every array and table has a row per penalty, from the largest to the smallest."""

    alphas: np.ndarray
    prior_scales: np.ndarray  # that amount to each alpha, at sigma 1, on the columns as they are penalised
    coefs: pd.DataFrame  # in the user's units
    intercepts: np.ndarray
    fold_errors: np.ndarray  # (alpha, fold): the mean squared error, or the mean deviance
    error_name: str
    fit_at: Callable[[float], Fit]  # the MAP on all the rows at any alpha

    @property
    def errors(self) -> np.ndarray:
        """The validation error, averaged over the folds."""
        if not self.fold_errors.size:
            raise ValueError("This path was fitted with cv=None, so it has no validation error.")
        return self.fold_errors.mean(1)

    @property
    def standard_errors(self) -> np.ndarray:
        """Of `errors`. With one fold they are unknown, and given as zero."""
        count = self.fold_errors.shape[1]
        return np.sqrt(((self.fold_errors.T - self.errors) ** 2).mean(0) / max(count - 1, 1))

    @property
    def best_alpha(self) -> float:
        return float(self.alphas[np.nanargmin(self.errors)])

    @property
    def one_se_alpha(self) -> float:
        """The largest alpha whose error is within one standard error of the least."""
        best = np.nanargmin(self.errors)
        return float(self.alphas[self.errors <= self.errors[best] + self.standard_errors[best]].max())

    @cached_property
    def best_fit(self) -> Fit:
        return self.fit_at(self.best_alpha)

    @cached_property
    def one_se_fit(self) -> Fit:
        return self.fit_at(self.one_se_alpha)

    def summary(self) -> pd.DataFrame:
        table = pd.DataFrame({"prior_scale": self.prior_scales, "non_zero": (self.coefs != 0).sum(axis=1)})
        return table.assign(error=self.errors, se=self.standard_errors) if self.fold_errors.size else table

    def plot_coefs(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each coefficient against alpha. The largest are named, and at most 300 are drawn."""
        ax, sizes = axes_for(ax), self.coefs.abs().max().sort_values(ascending=False)
        sizes = sizes[sizes > 0][:MOST_CURVES]
        ax.plot(self.alphas, self.coefs[sizes.index[NAMED_CURVES:]], color="0.8", linewidth=0.7)
        for name in sizes.index[:NAMED_CURVES]:
            ax.plot(self.alphas, self.coefs[name], label=literal(name))
        return self._finished(ax, "coefficient", name_choices=False)

    def plot_errors(self, *, ax: "Axes | None" = None) -> "Axes":
        """The validation curve, with one standard error to each side."""
        errors, margin = self.errors, self.standard_errors
        ax = axes_for(ax)
        ax.fill_between(self.alphas, errors - margin, errors + margin, alpha=0.25, linewidth=0)
        ax.plot(self.alphas, errors, label="mean over folds ± 1 standard error")
        return self._finished(ax, f"validation {self.error_name}", name_choices=True)

    def __repr__(self) -> str:
        text = f"Path of {len(self.alphas)} penalties, from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g}"
        if not self.fold_errors.size:
            return text
        table = self.summary().loc[[self.best_alpha, self.one_se_alpha]].reset_index().set_axis(["best", "one_se"])
        text += f", and its {self.error_name} in {self.fold_errors.shape[1]} folds"
        return f"{text}\n{table.to_string(float_format='{:.4g}'.format)}"

    def _finished(self, ax: "Axes", ylabel: str, name_choices: bool) -> "Axes":
        if self.fold_errors.size:
            for name, alpha, style in [("best", self.best_alpha, "--"), ("one standard error", self.one_se_alpha, ":")]:
                ax.axvline(
                    alpha, ymax=0.78, color="k", linestyle=style, linewidth=1, label=name if name_choices else ""
                )
        ax.set(xscale="log", xlabel="alpha", ylabel=ylabel)
        add_legend(ax)
        return ax
