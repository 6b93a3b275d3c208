"""What the model, the runner and the predictions ask of a response family."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.alerts import listing
from pyro_regression.data import Rows
from pyro_regression.data.inputs import whole_where_close
from pyro_regression.families.links import LINKS
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_expectation
from pyro_regression.priors import Flat, require_positive_parameter

Parameter: TypeAlias = float | Distribution | Flat | None  # fixed, its prior, flat, or the default prior

# An open-ended parameter has no more effect beyond this, while rounding in its log-gamma terms would have.
AT_THE_LIMIT = 1e10
CLIFF = 100.0  # a fall in one row's log density
OVERFLOW = 300.0  # a linear predictor whose exponential can still be squared


@dataclass(frozen=True, kw_only=True)
class Family:
    """The distribution of a response, given its linear predictor `eta`.

    A subclass names its `link` and `support` and writes `distribution`. Each positive parameter is a
    field and an entry of `default_priors`, and reaches the methods as a keyword.
    """

    link: str = "identity"

    support: ClassVar[str] = "a real number"  # in words, for the error that `supports` leads to
    takes_labels: ClassVar[bool] = False  # whether the response may be two labels
    takes_trials: ClassVar[bool] = False  # whether `trials` is one of the keywords
    additive: ClassVar[bool] = False  # whether the response is `eta` plus noise that is free of it
    open_ended: ClassVar[tuple[str, ...]] = ()  # parameters whose likelihood levels off as they grow
    log_concave: ClassVar[bool] = False  # whether the log density is concave in `eta`, so that rows make one mode
    least_squares: ClassVar[bool] = False  # whether the rows matter only through their Gram matrix

    def distribution(self, eta: Tensor, *args: Any, **parameters: Any) -> dist.Distribution:
        raise NotImplementedError

    def supports(self, y: Tensor) -> Tensor:
        """Which responses are possible."""
        return y.isfinite()

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        """A prior for each parameter. `scale` is sd(y) under the identity link, and otherwise 1."""
        return {}

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        """Where training starts. A parameter that is left out starts at 1."""
        return {}

    def information(self, *args: Any, **parameters: Any) -> Tensor | float:
        """Roughly how a row's information about `eta` varies with the parameters.

        It sets the first step, the quadrature's order and the chains' coordinates. Where it is far off, a fit is
        slow and may not converge.
        """
        return 1.0

    def mean(self, eta: Tensor, trials: Tensor | None = None) -> Tensor:
        mean = LINKS[self.link].inverse(eta)
        return mean if trials is None else mean * trials

    def sample(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return self.distribution(eta, **parameters).sample()

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, order: int, **parameters: Tensor) -> Tensor:
        """Each row's mean log likelihood when `eta` is Normal(mean, variance), from `order` nodes."""

        def log_prob(eta: Tensor) -> Tensor:
            return self.distribution(eta, **parameters).log_prob(y)

        if order < HIGHEST_ORDER or self.link == "identity":
            return normal_expectation(log_prob, mean, variance, order)

        # A far row's eta can have an sd of hundreds. One node ten sds out, where no draw will ever be, would then
        # outweigh all the rows through an exponential tail. So a fall beyond `CLIFF` counts only by its logarithm.
        edge = log_prob(mean.detach().clamp(-OVERFLOW, OVERFLOW)).detach() - CLIFF

        def softened(eta: Tensor) -> Tensor:
            value = log_prob(eta.clamp(-OVERFLOW, OVERFLOW))
            return torch.where(value > edge, value, edge - CLIFF * ((edge - value).clamp(min=0) / CLIFF).log1p())

        return normal_expectation(softened, mean, variance, order)

    def links(self) -> list[str]:
        """The links that `distribution` is written for."""
        return [type(self).link]

    def __post_init__(self) -> None:
        name = type(self).__name__
        if self.link not in self.links():
            raise ValueError(f"{name} has no link {self.link!r}; choose from {listing(self.links())}.")
        for parameter in self.default_priors(torch.ones((), device="cpu")):
            require_positive_parameter(getattr(self, parameter), f"{name}'s {parameter}")

    def check_trials(self, given: bool) -> None:
        name = type(self).__name__
        if self.takes_trials and not given:
            raise ValueError(
                f"Rows of the {name} family need trials=, the number of attempts behind each, with the number of "
                "successes as y. A proportion with weights is written so too: proportion * n as y, and trials=n."
            )
        if given and not self.takes_trials:
            raise ValueError(
                f"The {name} family takes no trials; for successes out of trials, or cbind(successes, failures), "
                "pass family='binomial'."
            )

    def check(self, rows: Rows) -> Rows:
        """Refuse rows that this family cannot have produced. Return them, with counts freed of rounding errors."""
        name, y, trials = type(self).__name__, rows.vectors["y"], rows.vectors.get("trials")
        if rows.labels is not None and not self.takes_labels:
            raise TypeError(
                f"y holds {listing(rows.labels, 4)}, but the {name} family needs numbers. "
                "For two labels, pass family='bernoulli'."
            )
        if rows.labels is not None and len(rows.labels) != 2:
            raise ValueError(f"y must have two classes, but has {len(rows.labels):,}: {listing(rows.labels)}.")
        self.check_trials(trials is not None)
        if not self.supports(y).all():
            y = whole_where_close(y)
            rows = replace(rows, vectors=rows.vectors | {"y": y})
            rows.require(self.supports(y), "y", f"must be {self.support} for the {name} family{self._advice(y)}")
        if trials is not None:
            rows.require(y <= trials, "y", "must not exceed its trials")
        return rows

    def _advice(self, y: Tensor) -> str:
        """For a rate or a proportion in the place of a count."""
        only_fractions_are_wrong = self.supports(y.round()).all() and not self.supports(y.new_tensor(0.5))
        if not only_fractions_are_wrong:
            return ""
        if self.takes_trials or self.takes_labels:
            return (
                " (for a proportion of n, give proportion * n as y, with family='binomial' and trials=n, not weights)"
            )
        return " (for a rate, give the count as y, and the log of its exposure as offset=, not as weights)"


def dispersion_prior(like: Tensor) -> dist.Distribution:
    """The default for a shape or precision. Real data put these anywhere from 0.1 to thousands."""
    return dist.LogNormal(like.new_tensor(2.0), 3.0)
