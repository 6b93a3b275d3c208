"""Delta, mean-field and full-rank guides."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_regression.alerts import listing
from pyro_regression.guides.spread import Scale, Spread
from pyro_regression.model import Model
from pyro_regression.numerics import eye, moved


class Guide(nn.Module):
    """A guide for `model`. Its parameters are centred and scaled; its sites are in the user's units."""

    name: ClassVar[str]

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.state = nn.ParameterDict()
        loc = model.coordinates.origin
        self.load(loc, self._initial_spread(torch.full_like(loc, min(0.1, model.row_count**-0.5))))

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        # SVI trains only what passes through Pyro's global store. A name that is unique to the tensor
        # keeps two guides, or a guide and its copy, from sharing parameters there.
        for name, parameter in self.state.items():
            pyro.param(f"{self.name}.{name}.{id(parameter):x}", parameter)

        coordinates, z = self.model.coordinates, self.loc
        if (spread := self.spread()) is not None:
            standard = dist.Normal(torch.zeros_like(z), 1.0).to_event(1)
            z = z + spread.times(pyro.sample("_noise", standard, infer={"is_auxiliary": True}))
        sites = coordinates.sites(z)
        if spread is not None:
            log_jacobian = spread.log_det() + coordinates.log_jacobian(z[..., coordinates.linear_size :], sites)
            factor = dist.Delta(torch.zeros_like(log_jacobian), log_density=-log_jacobian)
            pyro.sample("_jacobian", factor, infer={"is_auxiliary": True})

        coef = sites.pop("coef")
        values = {name: pyro.sample(name, dist.Delta(value)) for name, value in sites.items()}
        if self.model.features:
            with pyro.plate("feature", coef.shape[-1], dim=-1, device=coef.device):
                coef = coef.squeeze(-2) if coef.ndim > 1 else coef  # vectorised particles leave this dim free
                values["coef"] = pyro.sample("coef", dist.Delta(coef))
        return values

    @property
    def loc(self) -> Tensor:
        return self.state["loc"]

    def spread(self) -> Spread | None:
        """The square root of the covariance, or None for a point."""
        return None

    def load(self, loc: Tensor, spread: Spread | None) -> None:
        """Become the distribution with this mean and spread."""
        state = {"loc": loc} | ({} if spread is None else self._encode(spread))
        self.state = nn.ParameterDict(
            {
                name: value.to(self.model.device, self.model.dtype, copy=True).contiguous()
                for name, value in state.items()
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        # Pyro hangs a weak reference on each parameter that it has seen, and those cannot be pickled.
        fresh = nn.ParameterDict({name: parameter.detach() for name, parameter in self.state.items()})
        return super().__getstate__() | {"_modules": {"state": fresh}}

    @contextmanager
    def on(self, device: torch.device) -> Iterator[None]:
        """Work on `device` for a while, with a copy of the model there."""
        home = self.model
        try:
            self.model = moved(home, device, home.dtype)
            self.to(device)
            yield
        finally:
            self.model = home
            self.to(home.device)

    def _initial_spread(self, sds: Tensor) -> Spread:
        return Spread.diagonal(sds, self.model.coordinates.linear_size)

    def _encode(self, spread: Spread) -> dict[str, Tensor]:
        return {}


class Delta(Guide):
    """A point: the maximum of the posterior density."""

    name = "delta"


class MeanField(Guide):
    """Independent Normals in the model's centred coordinates."""

    name = "normal"

    def spread(self) -> Spread:
        return Spread.diagonal(self.state["log_sd"].exp(), self.model.coordinates.linear_size)

    def _encode(self, spread: Spread) -> dict[str, Tensor]:
        return {"log_sd": spread.variances().log() / 2}


class MultivariateNormal(Guide):
    """One joint Normal. For wide data its covariance is a diagonal that is altered where the rows reach."""

    name = "multivariate_normal"

    def spread(self) -> Spread:
        size, outer = self.model.coordinates.linear_size, self.state["log_outer"].exp()
        basis = self.state.get("basis")
        if basis is not None:
            basis, triangle = torch.linalg.qr(basis)
            basis = basis * triangle.diagonal().sign()
        scale = Scale(outer[:size], basis, _exp_diagonal(self.state["inner"], 0))
        return Spread(scale, outer[:, None] * _exp_diagonal(self.state["tail"], -size))

    def _initial_spread(self, sds: Tensor) -> Spread:
        size, rank = self.model.coordinates.linear_size, self.model.row_count + 1
        if Scale.is_low_rank(size, rank):  # narrower within the span, or the basis would have no gradient
            basis = torch.eye(size, rank, dtype=sds.dtype, device=sds.device)
            scale = Scale(sds[:size], basis, eye(rank, sds) / 4)
        else:
            scale = Scale(sds[:size], None, eye(size, sds))
        return Spread(scale, super()._initial_spread(sds).tail)

    def _encode(self, spread: Spread) -> dict[str, Tensor]:
        scale, size = spread.scale, len(spread.scale.outer)
        if scale.basis is None:  # rows of order one, so that one learning rate suits them all
            sizes = scale.inner.norm(dim=1)
            scale = Scale(scale.outer * sizes, None, scale.inner / sizes[:, None])
        else:  # the basis was built from the rows one by one. Turned to the principal axes, it shows none of them.
            axes, sds, _ = torch.linalg.svd(scale.inner)
            scale = Scale(scale.outer, scale.basis @ axes, sds.diag())
        outer = torch.cat([scale.outer, spread.tail[size:].norm(dim=1)])
        state = {
            "log_outer": outer.log(),
            "inner": _log_diagonal(scale.inner, 0),
            "tail": _log_diagonal(spread.tail / outer[:, None], -size),
        }
        return state if scale.basis is None else state | {"basis": scale.basis}


def _exp_diagonal(matrix: Tensor, offset: int) -> Tensor:
    return matrix.triu(offset).diagonal_scatter(matrix.diagonal(offset).exp(), offset)


def _log_diagonal(matrix: Tensor, offset: int) -> Tensor:
    return matrix.diagonal_scatter(matrix.diagonal(offset).log(), offset)


GUIDES: dict[str, type[Guide]] = {guide.name: guide for guide in (Delta, MeanField, MultivariateNormal)}


def make_guide(model: Model, kind: str = "multivariate_normal") -> Guide:
    """A fresh guide for `model`: "delta" (the MAP), "normal" (mean-field) or "multivariate_normal"."""
    if not isinstance(model, Model):
        raise TypeError(f"model must come from pr.make_model, but is {model!r}.")
    if not isinstance(kind, str) or kind not in GUIDES:
        raise ValueError(f"There is no guide {kind!r}; choose from {listing(GUIDES)}.")
    return GUIDES[kind](model)
