"""The model as a Pyro callable."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data import Data, Rows, Source, read_new_rows
from pyro_regression.families import Family
from pyro_regression.model.coordinates import Coordinates
from pyro_regression.model.site_priors import AnyDistribution, LocationScale

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """y ~ family(intercept + X @ coef + offset), on tensors in the user's own units."""

    family: Family
    features: tuple[str, ...]
    named: bool  # whether the features' names are the user's own
    formula: "Formula | None"
    coef_prior: LocationScale
    intercept_prior: LocationScale | AnyDistribution | None
    anchor: Tensor  # the intercept's prior applies to the linear predictor at X = anchor
    hyperpriors: dict[str, dist.Distribution]
    fixed: dict[str, Tensor]  # the family's parameters that are known
    coordinates: Coordinates
    row_count: int  # of the data that the model was scaled to
    has_offset: bool
    description: dict[str, str]  # each site's prior, in words

    def __call__(
        self,
        X: Tensor,
        y: Tensor | None = None,
        *,
        weights: Tensor | None = None,
        offset: Tensor | None = None,
        trials: Tensor | None = None,
    ) -> Tensor:
        X = self._cast(X)
        X = X[:, None] if X.ndim == 1 else X
        if X.ndim != 2 or X.shape[1] != len(self.features):
            raise ValueError(f"X must have {len(self.features)} columns, but has shape {tuple(X.shape)}.")
        self._require(offset is not None, trials is not None)
        y, weights, offset, trials = (
            self._per_row(name, values, len(X))
            for name, values in {"y": y, "weights": weights, "offset": offset, "trials": trials}.items()
        )

        sites = {name: pyro.sample(name, prior) for name, prior in self.hyperpriors.items()}
        coef = self.anchor
        if self.features:
            with pyro.plate("feature", len(self.features), dim=-1, device=X.device):
                coef = pyro.sample("coef", self.coef_prior.distribution(sites.get("prior_scale")))
        if self.intercept_prior is not None:
            shift = -(coef * self.anchor).sum(-1, keepdim=coef.ndim > 1)
            sites["intercept"] = pyro.sample("intercept", self.intercept_prior.distribution(shift=shift))

        eta = sites.get("intercept", 0) + coef @ X.T
        eta = eta if offset is None else eta + offset
        with pyro.plate("row", len(X), dim=-1, device=X.device), _weighted(weights):
            return pyro.sample("y", self.family.distribution(eta, **self.parameters(sites, trials)), obs=y)

    def parameters(self, sites: dict[str, Tensor], trials: Tensor | None = None) -> dict[str, Tensor]:
        """The keywords of the family's methods: its parameters, fixed or from `sites`, and any trials."""
        free = {name: sites[name] for name in self.free_parameters}
        return self.fixed | free | ({} if trials is None else {"trials": trials})

    def new_rows(self, new: Data, **per_row: Data) -> Rows:
        """Rows to predict for, coded as the training rows were."""
        if self.formula is None:
            rows = read_new_rows(new, self.features, self.named, **per_row)
        else:
            rows = self.formula.new_rows(new, **per_row)
        self.check(rows)
        return rows

    def check(self, rows: Source) -> None:
        """Refuse rows that lack something which the model was made with."""
        if len(rows.names) != len(self.features):
            raise ValueError(f"The model has {len(self.features)} columns, but X has {len(rows.names)}.")
        if rows.table.named and self.named and rows.names != self.features:
            raise ValueError(f"The model's columns are {listing(self.features)}, but X has {listing(rows.names)}.")
        self._require("offset" in rows.given, "trials" in rows.given)

    def _require(self, has_offset: bool, has_trials: bool) -> None:
        if self.has_offset and not has_offset:
            raise ValueError("The model was made with an offset, so these rows need offset= too; 0 means none.")
        self.family.check_trials(has_trials)

    def digest(self) -> tuple[str, int]:
        """Differs for another model. The priors' long vectors are in it too, which the text abridges."""
        vectors = torch.cat([self.coef_prior.loc, self.coef_prior.scale])
        return repr(self), zlib.crc32(vectors.float().cpu().numpy().data)

    @property
    def response(self) -> str:
        return "y" if self.formula is None else self.formula.response.factor.label

    @property
    def sites(self) -> list[str]:
        """The latent sites, in the order of a report."""
        linear = ["intercept"] * self.has_intercept + ["coef"] * bool(self.features)
        return linear + [name for name in self.hyperpriors if name != "intercept"]

    @property
    def free_parameters(self) -> list[str]:
        """The family's parameters that are estimated."""
        return [name for name in self.hyperpriors if name not in ("prior_scale", "intercept")]

    @property
    def learns_scale(self) -> bool:
        return "prior_scale" in self.hyperpriors

    @property
    def has_intercept(self) -> bool:
        return "intercept" in self.description

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def dtype(self) -> torch.dtype:
        return self.anchor.dtype

    def _cast(self, values: Tensor) -> Tensor:
        return torch.as_tensor(
            values if isinstance(values, Tensor) else np.array(values, float), dtype=self.dtype, device=self.device
        )

    def _per_row(self, name: str, values: Tensor | None, count: int) -> Tensor | None:
        if values is None:
            return None
        values = self._cast(values)
        if values.shape not in ((), (count,), (count, 1)):
            raise ValueError(f"{name} must hold one value for each of {count} rows, not {tuple(values.shape)}.")
        return values.reshape(-1)  # a column would broadcast against the linear predictor to a square

    def __repr__(self) -> str:
        width = max(map(len, self.description))
        priors = [f"  {site:{width}}  {prior}" for site, prior in self.description.items()]
        return "\n".join([f"{type(self.family).__name__} regression, {self.family.link} link", "Priors", *priors])


@contextmanager
def _weighted(weights: Tensor | None) -> Iterator[None]:
    if weights is None:
        yield
    else:  # Pyro refuses a scale of zero
        with poutine.mask(mask=weights != 0), poutine.scale(scale=torch.where(weights != 0, weights, 1)):
            yield
