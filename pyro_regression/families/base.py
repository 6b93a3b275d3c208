"""What the model, the runner and the predictions ask of a response family."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.alerts import listing
from pyro_regression.data import Rows
from pyro_regression.data.inputs import whole_where_close
from pyro_regression.data.labels import Labels
from pyro_regression.families import tails
from pyro_regression.families.links import LINKS
from pyro_regression.families.typical import Responses, Typical
from pyro_regression.priors import Flat, require_positive_parameter

Parameter: TypeAlias = float | Distribution | Flat | str | None  # fixed, its prior, flat, a formula, or the default

# An open-ended parameter has no more effect beyond this, while rounding in its log-gamma terms would have.
AT_THE_LIMIT = 1e10


@dataclass(frozen=True, kw_only=True)
class Family:
    """The distribution of a response, given its linear predictor `eta`.

    A subclass names its `link` and `support` and writes `distribution`. Each positive parameter is a
    field and an entry of `default_priors`, and reaches the methods as a keyword.
    """

    link: str = "identity"

    support: ClassVar[str] = "a real number"  # in words, for the error that `supports` leads to
    takes_labels: ClassVar[bool] = False  # whether the response may be two labels
    takes_many_labels: ClassVar[bool] = False  # or any number of them
    takes_trials: ClassVar[bool] = False  # whether `trials` is one of the keywords
    takes_censored: ClassVar[bool] = False  # and whether `censored` is
    has_cutpoints: ClassVar[bool] = False  # in place of an intercept. `cutpoints` is then a keyword
    has_predictor_per_class: ClassVar[bool] = False
    mean_needs_parameters: ClassVar[bool] = False
    open_ended: ClassVar[tuple[str, ...]] = ()  # parameters whose likelihood levels off at one end
    # Whether the log density's features in `eta` are as wide as the noise that `information` measures, and not 1.
    # Under the identity link they always are.
    has_noise_scale: ClassVar[bool] = False

    # A formula for a parameter turns these three off.
    additive: ClassVar[bool] = False  # whether the response is `eta` plus noise that is free of it
    log_concave: ClassVar[bool] = False  # whether the log density is concave in `eta`, so that rows make one mode
    least_squares: ClassVar[bool] = False  # whether the rows matter only through their Gram matrix

    def __post_init__(self) -> None:
        if self.link not in self.links():
            raise ValueError(f"{self.title} has no link {self.link!r}; choose from {listing(self.links())}.")
        for name, setting in self.settings.items():
            require_positive_parameter(setting, f"{self.title}'s {name}", allows_formula=True)
        if self.link == "identity":
            self._set(has_noise_scale=True)
        if self.formulas:
            self._set(additive=False, log_concave=False, least_squares=False)

    # The distribution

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

    def mean(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        mean = LINKS[self.link].inverse(eta)
        return mean * parameters["trials"] if self.takes_trials else mean

    def sample(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return self.distribution(eta, **parameters).sample()

    def log_tail(self, eta: Tensor, y: Tensor, side: Tensor, **parameters: Tensor) -> Tensor:
        """For censored rows: log P(Y ≥ y) where `side` is 1, and log P(Y ≤ y) where it is −1."""
        return tails.log_tail(self.distribution(eta, **parameters), y, side)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **parameters: Tensor) -> Tensor | None:
        """Each row's mean log likelihood when `eta` is Normal(mean, variance), if that has a closed form."""
        return None

    def curvature(self, eta: Tensor) -> Tensor | None:
        """Each row's negated Hessian by its linear predictors (predictor, predictor, …), if that has a closed form."""
        return None

    def links(self) -> list[str]:
        """The links that `distribution` is written for."""
        return [type(self).link]

    def typical(self, responses: Responses) -> Typical:
        sds = responses.moments.sds(responses.has_constant)
        sd = sds[-1] if self.link == "identity" else sds.new_ones(())
        return Typical([responses.level(self.link)], sd, self.guess(sd))

    # Its parameters and linear predictors

    @property
    def title(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Parameter]:
        """What the user gave for each parameter."""
        return {name: getattr(self, name) for name in self.default_priors(torch.ones((), device="cpu"))}

    @cached_property
    def formulas(self) -> dict[str, str]:
        """Of the parameters that have one."""
        return {name: setting for name, setting in self.settings.items() if isinstance(setting, str)}

    @property
    def predictors(self) -> tuple[str | None, ...]:
        """The names of the linear predictors. The main one has none."""
        return (None, *self.formulas)

    @property
    def labels(self) -> Labels:
        """The classes, if a prediction is a probability for each."""
        return ()

    @property
    def cutpoint_labels(self) -> tuple[str, ...]:
        return ()

    @property
    def can_saturate(self) -> bool:
        """Whether a row's log density can level off as a linear predictor runs away, as under a link."""
        return self.link != "identity" or self.takes_censored or bool(self.formulas)

    @property
    def cost(self) -> int:
        """Of a row's log density, in that of a plain family with one linear predictor."""
        return len(self.predictors)

    @property
    def has_boundary(self) -> bool:
        """Whether ordinary data can put a MAP at the edge of a parameter's range."""
        return False

    def link_of(self, parameter: str) -> str:
        """Under which a formula models it."""
        return "log"

    def arguments(self, etas: Sequence[Tensor], values: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """What the methods take, from the linear predictors and the `values` of the other keywords."""
        eta, *others = etas
        return eta, values | {name: own.exp() for name, own in zip(self.formulas, others, strict=True)}

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, **settings)

    def with_link(self, link: str) -> Self:
        if self.link not in (link, type(self).link):
            raise ValueError(f"The family has the link {self.link!r}, but link={link!r}; drop one of the two.")
        return replace(self, link=link)

    def with_labels(self, labels: Labels | None) -> Self:
        """For rows that `check` has given these."""
        return self

    def _set(self, **traits: Any) -> None:
        """While it is being made."""
        vars(self).update(traits)

    # The rows that it takes

    def check_vectors(self, given: Collection[str]) -> None:
        """`given` names the vectors that come with the rows."""
        if self.takes_trials and "trials" not in given:
            raise ValueError(
                f"Rows of the {self.title} family need trials=, the number of attempts behind each, with the number "
                "of successes as y. A proportion with weights is written so too: proportion * n as y, and trials=n."
            )
        if "trials" in given and not self.takes_trials:
            raise ValueError(
                f"The {self.title} family takes no trials; for successes out of trials, or "
                "cbind(successes, failures), pass family='binomial'."
            )
        if "censored" in given and not self._has_tails():
            raise ValueError(
                f"The {self.title} family takes no censored=, since it does not give its tail probabilities. "
                "The families 'gaussian', 'lognormal' and 'weibull' do, and so does one of your own with a log_tail."
            )

    def check(self, rows: Rows) -> Rows:
        """Refuse rows that this family cannot have produced. Return them, with counts freed of rounding errors."""
        rows = self._with_two_labels(rows)
        self.check_vectors(rows.given)
        y, trials = rows.vectors["y"], rows.vectors.get("trials")
        if not self.supports(y).all():
            y = whole_where_close(y)
            rows = replace(rows, vectors=rows.vectors | {"y": y})
            rows.require(self.supports(y), "y", f"must be {self.support} for the {self.title} family{self._advice(y)}")
        if trials is not None:
            rows.require(y <= trials, "y", "must not exceed its trials")
        return rows

    def _with_two_labels(self, rows: Rows) -> Rows:
        """As 0 and 1, without any categories that no row has."""
        if rows.labels is None:
            return rows
        used, y = rows.vectors["y"].unique(return_inverse=True)
        labels = tuple(str(rows.labels[int(at)]) for at in used)
        if not self.takes_labels:
            raise TypeError(
                f"y holds {listing(labels, 4)}, but the {self.title} family needs numbers. For two labels, pass "
                "family='bernoulli'; for more, 'categorical' or 'ordinal'."
            )
        if len(labels) != 2:
            advice = " For more, pass family='categorical' or 'ordinal'." if len(labels) > 2 else ""
            raise ValueError(f"y must have two classes, but has {len(labels):,}: {listing(labels)}.{advice}")
        return replace(rows, vectors=rows.vectors | {"y": y.double()}, labels=labels)

    def _has_tails(self) -> bool:
        if self.takes_labels:
            return False
        half = torch.full((), 0.5, dtype=torch.float64, device="cpu")
        keywords = dict.fromkeys(self.settings, half) | ({"trials": 2 * half} if self.takes_trials else {})
        try:
            self.log_tail(half, 2 * half, 2 * half, **keywords)
        except NotImplementedError:
            return False
        return True

    def _advice(self, y: Tensor) -> str:
        """For zeros among positive values, and for a rate or a proportion in the place of a count."""
        if (self.supports(y) | (y == 0)).all():
            return " (for true zeros, use it as the base of pr.families.Hurdle, as family='hurdle_gamma' does)"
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
