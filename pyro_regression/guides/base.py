"""What all guides share: a point or a Normal over (b, θ), emitted as the model's sites."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model
from pyro_regression.tensors import moved, total

WIDEST_START = 0.1  # sd of an untrained guide, which is otherwise that of a mean of the rows


class Guide(nn.Module):
    """A guide for `model`. Its parameters are centred and scaled; its sites are in the user's units."""

    name: ClassVar[str]

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.state = nn.ParameterDict()
        loc = model.layout.origin
        self.load(loc, self._initial_factor(torch.full_like(loc, min(WIDEST_START, model.row_count**-0.5))))

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        # SVI trains only what passes through Pyro's global store. A name that is unique to the tensor
        # keeps two guides, or a guide and its copy, from sharing parameters there.
        for name, parameter in self.state.items():
            pyro.param(f"{self.name}.{name}.{id(parameter):x}", parameter)

        factor = self.factor()
        sites = self.model.layout.sites(self.loc) if factor is None else self._sample(factor)
        values = {}
        for parameter in self.model.layout.parameters:
            value = sites[parameter.name]
            if parameter.plate is not None and value.ndim > 1:
                value = value.squeeze(-2)  # vectorised particles leave the plate's dimension free
            values[parameter.name] = self.model.sample_site(parameter, dist.Delta(value))
        return values

    @property
    def loc(self) -> Tensor:
        return self.state["loc"]

    def factor(self) -> JointFactor | None:
        """Of the covariance, or None for a point."""
        return None

    @staticmethod
    def best_factor(hessian: Hessian) -> JointFactor | None:
        """The covariance factor at which the ELBO of this kind of guide is level, given the mean Hessian."""
        return None

    def load(self, loc: Tensor, factor: JointFactor | None) -> None:
        """Become the distribution with this mean and covariance factor."""
        state = {"loc": loc} | ({} if factor is None else self._encode(factor))
        home = self.model.device, self.model.dtype
        self.state = nn.ParameterDict({name: x.to(*home, copy=True).contiguous() for name, x in state.items()})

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

    def __getstate__(self) -> dict[str, Any]:
        # Pyro hangs a weak reference on each parameter that it has seen, and those cannot be pickled.
        fresh = nn.ParameterDict({name: parameter.detach() for name, parameter in self.state.items()})
        return super().__getstate__() | {"_modules": {"state": fresh}}

    def _sample(self, factor: JointFactor) -> dict[str, Tensor]:
        """The sites at a draw. Auxiliary sites carry its density: that of the noise, less the log Jacobian."""
        layout = self.model.layout
        standard = dist.Normal(torch.zeros_like(self.loc), 1.0).to_event(1)
        point = self.loc + factor.times(pyro.sample("_noise", standard, infer={"is_auxiliary": True}))
        sites = layout.sites(point)
        of_theta = layout.hyperparameters.log_jacobians(point[..., layout.size :], sites)
        log_jacobian = total([factor.log_det(), layout.log_volume(), *of_theta])
        correction = dist.Delta(torch.zeros_like(log_jacobian), log_density=-log_jacobian)
        pyro.sample("_jacobian", correction, infer={"is_auxiliary": True})
        return sites

    def _initial_factor(self, sds: Tensor) -> JointFactor:
        return JointFactor.diagonal(sds, self.model.layout.size)

    def _encode(self, factor: JointFactor) -> dict[str, Tensor]:
        """The unconstrained parameters from which `self.factor()` gives this covariance."""
        return {}
