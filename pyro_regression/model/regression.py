"""The model as a Pyro callable."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data import Block, Data, Rows, Source, read_new_rows
from pyro_regression.data.inputs import require_one_index
from pyro_regression.data.matching import matched_table
from pyro_regression.data.structure import Grouping, Groups, check_groups_choice
from pyro_regression.families import Family
from pyro_regression.model.hyperparameters import Hyperparameters, Sites
from pyro_regression.model.layout import Layout
from pyro_regression.model.terms import Coefficients, Parameter, Sampler, linear_predictors

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula


class Plates:
    """Those of one call of a model or a guide, in which Pyro lets each be made only once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.made: dict[str | None, AbstractContextManager[Any]] = {None: nullcontext()}

    def of(self, parameter: Parameter) -> AbstractContextManager[Any]:
        if parameter.plate not in self.made:
            self.made[parameter.plate] = pyro.plate(parameter.plate, len(parameter.labels), dim=-1, device=self.device)
        return self.made[parameter.plate]

    def sample(self, parameter: Parameter, distribution: dist.Distribution) -> Tensor:
        """`pyro.sample`, under the parameter's plate."""
        with self.of(parameter):
            return pyro.sample(parameter.name, distribution)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """y ~ family(each linear predictor: Σ its terms' effects + offset), on tensors in the user's own units."""

    family: Family
    free: Hyperparameters  # the family's parameters that are estimated
    fixed: Sites  # and those that are known
    layout: Layout  # which holds the terms
    columns: tuple[str, ...]  # of X
    named: bool  # whether the features' names are the user's own
    formula: "Formula | None"
    row_count: int  # of the data that the model was scaled to
    has_offset: bool
    # A row's, at the first guess. With several linear predictors it stands for that at any θ, which scales only one.
    typical_information: float
    description: dict[str, str]  # each prior in words, for the report alone
    baselines: dict[str, str]  # and the level that each factor's coefficients are measured from

    def __call__(
        self,
        X: Tensor,
        y: Tensor | None = None,
        *,
        weights: Tensor | None = None,
        offset: Tensor | None = None,
        trials: Tensor | None = None,
        censored: Tensor | None = None,
    ) -> Tensor:
        X = self._cast(X)
        X = X[:, None] if X.ndim == 1 else X
        if X.ndim != 2 or X.shape[1] != len(self.columns):
            advice = " model.formula.matrix(frame) gives them." if self.formula is not None else ""
            raise ValueError(f"X must have {len(self.columns)} columns, but has shape {tuple(X.shape)}.{advice}")
        given = {"y": y, "weights": weights, "offset": offset, "trials": trials, "censored": censored}
        vectors = {name: self._per_row(name, values, len(X)) for name, values in given.items() if values is not None}
        self._require(vectors.keys())
        rows = Block(X, **vectors)

        plates = Plates(self.device)
        sites = self.sample_latents(plates.sample)
        for term in self.layout.groups:
            with plates.of(term.effects):
                pyro.deterministic(term.effects.name, sites[term.effects.name], event_dim=1)
        for name, value in self.layout.derived(sites).items():
            pyro.deterministic(name, value, event_dim=0)
        response = self.distribution(self.linear_predictors(sites, X, rows.offset), sites, rows.conditions)
        with pyro.plate("row", len(X), dim=-1, device=X.device), _weighted(rows.weights):
            return pyro.sample("y", response, obs=rows.y)

    def sample_latents(self, sampler: Sampler) -> Sites:
        """The generative model, up to the response."""
        latent = [each for each in self.layout.hyperparameters if each.is_site]
        sites = {each.name: sampler(Parameter(each.name), each.prior) for each in latent}
        for term in reversed(self.layout.terms):
            sites |= term.sample(sites, sampler)
        return sites

    def linear_predictors(self, sites: Sites, X: Any, offset: Tensor | None = None) -> list[Tensor]:
        return linear_predictors(self.layout.terms, sites, X, offset)

    def parameters(self, sites: Sites) -> dict[str, Tensor]:
        """Those of the family's that have no formula: fixed, or from `sites`."""
        if (cutpoints := self.layout.cutpoints) is not None:  # the linear predictor holds their shift
            return {"cutpoints": cutpoints.density.relative(sites)}
        return self.fixed | {name: sites[name] for name in self.free.names}

    def arguments(
        self, etas: Sequence[Tensor], sites: Sites, conditions: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Of the family's methods. `conditions` are the rows' trials and censoring."""
        return self.family.arguments(etas, self.parameters(sites) | conditions)

    def distribution(self, etas: Sequence[Tensor], sites: Sites, conditions: dict[str, Tensor]) -> dist.Distribution:
        eta, parameters = self.arguments(etas, sites, conditions)
        return self.family.distribution(eta, **parameters)

    def information(self, sites: Sites) -> Tensor | float:
        """How a row's information about the main linear predictor scales with the family's parameters."""
        if len(self.layout.predictors) > 1:
            return self.typical_information
        return self.family.information(**self.parameters(sites))

    def feature_widths(self, sites: Sites) -> list[Tensor | float]:
        """For each linear predictor: about how far it must move to change the shape of a row's log density."""
        main = self.information(sites) ** -0.5 if self.family.has_noise_scale else 1.0
        return [main, *(1.0 for _ in self.layout.predictors[1:])]

    def without_groups(self) -> "Model":
        terms = tuple(term for term in self.layout.terms if term not in self.layout.groups)
        return replace(self, layout=Layout.of(terms, self.free)) if self.layout.groups else self

    def new_rows(self, new: Data, groups: Groups = "fitted", **per_row: Data) -> Rows:
        """Rows to predict for, coded as the training rows were."""
        check_groups_choice(groups)
        if self.formula is None:
            rows = read_new_rows(new, self.features, self.named, **per_row)
        elif self.formula.is_of_a_matrix:
            require_one_index(X=new, **per_row)
            rows = self.formula.new_rows(matched_table(new, self.features, self.named).as_frame(), groups, **per_row)
        else:
            rows = self.formula.new_rows(new, groups, **per_row)
        self.check(rows)
        return rows

    def check(self, rows: Source) -> None:
        """Refuse rows that lack something which the model was made with."""
        if self.layout.groups and not rows.table.groupings:
            raise ValueError("A model with group effects reads its rows from a frame in memory, through its formula.")
        if len(rows.names) != len(self.columns):
            raise ValueError(f"The model has {len(self.columns)} columns, but X has {len(rows.names)}.")
        if rows.table.named and self.named and rows.names != self.columns:
            raise ValueError(f"The model's columns are {listing(self.columns)}, but X has {listing(rows.names)}.")
        self._require(rows.given)

    def _require(self, given: Collection[str]) -> None:
        if self.has_offset and "offset" not in given:
            raise ValueError("The model was made with an offset, so these rows need offset= too; 0 means none.")
        self.family.check_vectors(given)
        if "y" in given and self.family.takes_censored and "censored" not in given:
            raise ValueError("The model was made with censored=, so these rows need it too; 0 means exact.")
        if "censored" in given and not self.family.takes_censored:
            raise ValueError("The model was made without censored=; pass that to pr.make_model too.")

    def digest(self) -> list[object]:
        """Differs for another model, but not for other names. It holds the priors' vectors, which the words abridge."""
        densities = [group.density for term in self.layout.coefficients for group in term.groups]
        vectors = [
            torch.cat([getattr(each, name) for name in each.vectors]).float().cpu().numpy() for each in densities
        ]
        return [self.heading, *self.description.values(), *(zlib.crc32(vector.data) for vector in vectors)]

    @property
    def coefficients(self) -> Coefficients:
        """Of the first linear predictor."""
        return self.layout.coefficients[0]

    @property
    def has_intercept(self) -> bool:
        return self.layout.constant_of(self.coefficients.predictor) is not None

    @property
    def features(self) -> tuple[str, ...]:
        return self.coefficients.features

    @property
    def groupings(self) -> list[Grouping]:
        """In the order of their columns in X. Classes share theirs."""
        return list({term.grouping.start: term.grouping for term in self.layout.groups}.values())

    @property
    def response(self) -> str:
        return "y" if self.formula is None else self.formula.response.factor.label

    @property
    def latents(self) -> list[Parameter]:
        return [*self.layout.parameters, *(term.standard for term in self.layout.groups)]

    @property
    def sites(self) -> list[str]:
        """The latent sites."""
        return [each.name for each in self.latents]

    @property
    def device(self) -> torch.device:
        return self.coefficients.unit.device

    @property
    def dtype(self) -> torch.dtype:
        return self.coefficients.unit.dtype

    def _cast(self, values: Tensor) -> Tensor:
        return torch.as_tensor(
            values if isinstance(values, Tensor) else np.array(values, float), dtype=self.dtype, device=self.device
        )

    def _per_row(self, name: str, values: Tensor, count: int) -> Tensor:
        values = self._cast(values)
        if values.shape not in ((), (count,), (count, 1)):
            raise ValueError(f"{name} must hold one value for each of {count} rows, not {tuple(values.shape)}.")
        return values.reshape(-1)  # a column would broadcast against the linear predictor to a square

    @property
    def heading(self) -> str:
        return f"{self.family.title} regression, {self.family.link} link"

    @property
    def priors_in_words(self) -> str:
        width = max(map(len, [*self.description, *self.baselines]))
        lines = ["Priors", *(f"  {site:{width}}  {prior}" for site, prior in self.description.items())]
        if self.baselines:
            lines += ["Baselines", *(f"  {factor:{width}}  {level}" for factor, level in self.baselines.items())]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{self.heading}\n{self.priors_in_words}"


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must come from pr.make_model, but is {model!r}.")


@contextmanager
def _weighted(weights: Tensor | None) -> Iterator[None]:
    if weights is None:
        yield
    else:  # Pyro refuses a scale of zero
        with poutine.mask(mask=weights != 0), poutine.scale(scale=torch.where(weights != 0, weights, 1)):
            yield
