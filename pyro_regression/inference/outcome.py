"""What a run hands back: draws, and how far to trust them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.inference.mcmc.correction import Correction
from pyro_regression.inference.mcmc.mixture import allotted, chosen_from
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.model import Layout, Sites
from pyro_regression.randomness import randn
from pyro_regression.tensors import in_pieces, total

# "marginal" and "ep" are for large models with group effects: an emulator of θ's marginal posterior,
# which is exact for Gaussian rows and otherwise from expectation propagation.
Method: TypeAlias = Literal["point", "guide", "hmc", "gibbs", "resampling", "marginal", "ep", "supplied"]

LEAST_ERROR = 0.001  # that a report claims

PSEUDO_CHAINS, SHORTEST_CHAIN = 4, 4  # that independent draws are cut into for ArviZ, whose R-hat needs several

HMC_FAILED = (
    "The posterior is not trustworthy after {:,} passes over the rows: {}, {} divergences. Try tighter priors, a "
    "Normal prior or a fixed scale, or run Pyro's NUTS on the model."
)
GIBBS_FAILED = (
    "The posterior is not trustworthy after {:,} transitions: {}. More draws= allow a longer run. Where columns are "
    "alike, the chains may disagree on which of them carry the effects: merge those. Where the columns can separate "
    "the classes or fit y exactly, try a tighter prior, pr.Horseshoe(), or a prior that keeps sigma from zero."
)


@dataclass(frozen=True)
class Diagnostics:
    """How a fit was made, and how good it is. A figure that was not measured is None."""

    guide: str
    method: Method  # where the draws come from
    converged: bool | None  # to the guide's optimum or, for HMC, to the posterior
    steps: int
    device: str
    guide_error: float | None = None  # the largest relative error expected in an sd of the checked guide
    narrowing: float | None = None  # how many times too narrow the guide's worst interval is
    r_hat: float | None = None  # the largest over the parameters
    ess: float | None = None  # the smallest effective sample size, of the draws or of their spread
    divergences: int | None = None
    passes: int | None = None  # that HMC made over the rows, or the transitions of Gibbs sampling

    def __str__(self) -> str:
        """In words that need no knowledge of the method."""
        warning = "NOT CONVERGED: do not trust these numbers. " if self.converged is False else ""
        narrowing = round(self.narrowing or 1, 1)
        caveat = f" Its intervals are up to {narrowing} times too narrow." if narrowing > 1 else ""
        return warning + self._source() + caveat

    def _source(self) -> str:
        unchecked = " Whether the fit converged was not checked." if self.converged is None else ""
        if self.method == "point" and self.guide == "supplied":
            return "These are your own values, with no measure of their uncertainty."
        if self.method == "point":
            return "These are the most probable values (the MAP), with no measure of their uncertainty." + unchecked
        if self.method == "guide" and self.guide_error is None:
            return f"The draws are from an approximation (the {self.guide} guide), and are not corrected.{unchecked}"
        if self.ess is None and self.guide_error is not None:
            error = max(self.guide_error, LEAST_ERROR)
            return f"The posterior was approximated, and checked: each sd should be right to within {error:.1%}."
        if self.ess is None:
            return "The draws are your own, and are too few to check."
        figures = "" if self.r_hat is None else f" (R-hat {self.r_hat:.3f})"
        diverged = f" {self.divergences:,} of the chains' steps diverged." if self.divergences else ""
        origin = "are your own" if self.method == "supplied" else "are from the posterior itself"
        return f"The draws {origin}, and are worth {self.ess:,.0f} independent ones{figures}.{diverged}"


class Outcome(NamedTuple):
    draws: Sites  # by site: (chain, draw, …). Very many group effects have only the first so many draws
    estimates: Sites  # by site: the posterior mean, or the MAP
    losses: list[float]
    diagnostics: Diagnostics
    stats: Sites | None = None  # (chain, draw), where chains ran
    log_mass: float | None = None  # up to a constant, where these are the draws about one of several modes


def in_chains(draws: Tensor, length: int = 0) -> Tensor:
    """Cut consecutive draws into chains of this `length` if that fits, and otherwise into up to four."""
    count = len(draws)
    if length and count % length == 0:
        chains = count // length
    else:
        chains = math.gcd(count, PSEUDO_CHAINS) if count >= PSEUDO_CHAINS * SHORTEST_CHAIN else 1
    return draws.unflatten(0, (chains, count // chains))


def all_in_chains(draws: Sites) -> Sites:
    return {name: in_chains(site) for name, site in draws.items()}


def guide_draws(
    layout: Layout, loc: Tensor, factor: JointFactor | None, count: int, generator: torch.Generator
) -> tuple[Sites, Sites]:
    """A guide's draws and means. A point is a single draw."""
    means = layout.sites(loc)
    if factor is None:
        return {name: site[None, None] for name, site in means.items()}, means
    noise = randn(count, len(loc), generator=generator)
    if count > 1:  # the coefficients' draws then average to their exact means
        noise -= noise.mean(0)
    draws = in_pieces(lambda piece: layout.sites(loc + factor.times(piece)), noise, len(loc))
    means |= {name: draws[name].mean(0) for name in layout.nonlinear}
    return all_in_chains(draws), means


def resampled(draws: Sites, ess: float, count: int, losses: list[float], report: Diagnostics) -> Outcome:
    means = {name: values.mean(0) for name, values in draws.items()}
    report = replace(report, method="resampling", converged=True, ess=ess)
    return Outcome(all_in_chains({name: x[:count] for name, x in draws.items()}), means, losses, report)


def corrected(
    chains: Correction, count: int, losses: list[float], report: Diagnostics, method: Method = "hmc"
) -> Outcome:
    r_hat, ess = chains.convergence
    if not chains.is_trusted:
        figures = f"R-hat {r_hat:.3f}, effective sample size {ess:,.0f}"
        cause = HMC_FAILED.format(chains.passes, figures, chains.divergences)
        warn(cause if method == "hmc" else GIBBS_FAILED.format(chains.passes, figures), ConvergenceWarning)
    report = replace(
        report,
        method=method,
        converged=chains.is_trusted,
        r_hat=r_hat,
        ess=ess,
        divergences=chains.divergences if method == "hmc" else None,
        passes=chains.passes,
    )
    draws, stats = (
        {name: in_chains(x.flatten(0, 1)[:count], x.shape[1]) for name, x in each.items()}
        for each in (chains.sites, chains.stats)
    )
    return Outcome(draws, {name: site.mean((0, 1)) for name, site in chains.sites.items()}, losses, report, stats)


def mixed(parts: Sequence[Outcome], guesses: Sequence[float], generator: torch.Generator) -> Outcome:
    """Of the draws about several modes. The `guesses` of their log masses serve unless each has measured its own."""
    measured = [part.log_mass for part in parts if part.log_mass is not None]
    log_masses = measured if len(measured) == len(parts) else guesses
    shares = torch.tensor(log_masses, dtype=torch.float64, device=generator.device).softmax(0)
    first = parts[0]
    by_part = [{name: x.flatten(0, 1) for name, x in part.draws.items()} for part in parts]
    choice = allotted(shares, max(map(len, by_part[0].values())), generator)
    draws = all_in_chains(chosen_from(by_part, choice))
    estimates = {
        name: total([share * part.estimates[name] for share, part in zip(shares, parts, strict=True)])
        for name in first.estimates
    }
    reported = next((part for part in parts if not part.diagnostics.converged), parts[int(shares.argmax())])
    return Outcome(draws, estimates, first.losses, reported.diagnostics)


def warn_unconverged(report: Diagnostics) -> None:
    if not report.converged:
        warn(
            f"The fit did not converge in {report.steps} steps, and its numbers are not to be trusted. "
            "Raise num_steps if you set it; otherwise try tighter priors.",
            ConvergenceWarning,
        )
