"""What all guides share: a point or a Normal over (b, θ), and any group effects given that, as the model's sites."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_regression.guides.effects import EffectsGram, PerLevel, draw_effects, standardised
from pyro_regression.guides.store import Loan, checkpoint
from pyro_regression.hardware import CPU
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model
from pyro_regression.model.regression import Plates
from pyro_regression.randomness import generator_from, randn
from pyro_regression.tensors import in_pieces, moved, total

WIDEST_START = 0.1  # sd of an untrained guide, which is otherwise that of a mean of the rows
QUANTILE_NUMBERS, FEWEST_PAIRS, MOST_PAIRS = 2**22, 128, 50_000  # in the draws that give quantiles


class Guide(nn.Module):
    """A guide for `model`. Its parameters are centred and scaled; its sites are in the user's units."""

    name: ClassVar[str]

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.state = nn.ParameterDict()
        self.effects = nn.ParameterDict()  # the trainable part of the group effects' conditional
        self.gram: EffectsGram | None = None  # which natural steps put in its place, for a Normal guide
        self._load_effects(self._initial_effects())
        loc = model.layout.origin
        self._load(loc, self._initial_factor(torch.full_like(loc, min(WIDEST_START, model.row_count**-0.5))))

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        for name, tensor in self._loan.renew(self._trainable).items():
            pyro.param(name, tensor)  # SVI trains only what passes through here

        factor = self.factor()
        sites = self._point() if factor is None else self._sample(factor)
        plates, values = Plates(self.model.device), {}
        for parameter in self.model.latents:
            value, event_dim = sites[parameter.name], int(bool(parameter.columns))
            if parameter.plate is not None and value.ndim > 1 + event_dim:
                value = value.squeeze(-2 - event_dim)  # vectorised particles leave the plate's dimension free
            values[parameter.name] = plates.sample(parameter, dist.Delta(value, event_dim=event_dim))
        return values

    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Of each site, as from Pyro's autoguides."""
        return {name: values[0] for name, values in self.quantiles([0.5]).items()}

    @torch.no_grad()
    def quantiles(self, quantiles: Sequence[float] | Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's, along a first dimension. They are those of fixed draws, in pairs that mirror each other."""
        levels = torch.as_tensor(quantiles, dtype=self.loc.dtype, device=self.loc.device).reshape(-1)
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must lie between 0 and 1, as [0.05, 0.95] do, not {quantiles!r}.")
        self.restore()
        if (factor := self.factor()) is None:
            draws = {name: x[None] for name, x in self._point().items()}
        else:
            size = len(self.loc) + self._effects_size
            pairs = min(max(QUANTILE_NUMBERS // size, FEWEST_PAIRS), MOST_PAIRS)
            noise = randn(pairs, size, generator=generator_from(0, self.loc.device)).to(self.loc.dtype)
            noise = torch.cat([noise, -noise]) / noise.square().mean(0).sqrt()
            draws = in_pieces(lambda x: self._at(factor, *x.tensor_split([len(self.loc)], dim=1))[0], noise, size)
        return {name: draws[name].quantile(levels, dim=0) for name in self.model.sites}

    def restore(self) -> None:
        """Take on the values of any checkpoint in Pyro's parameter store. Calling the guide does so too."""
        if checkpoint(f"{self.name}."):
            self._loan.renew(self._trainable)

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
        self._load(loc, factor)
        self.outdate_checkpoint()

    def outdate_checkpoint(self) -> None:
        """The guide's values are newer than any that Pyro's parameter store now holds, its own earlier ones too."""
        if checkpoint(f"{self.name}.") or "_loan" in vars(self):
            self._loan.outdate_checkpoint(self._trainable)

    def _load(self, loc: Tensor, factor: JointFactor | None) -> None:
        state = {"loc": loc} | ({} if factor is None else self._encode(factor))
        self.state = self._parameters_from(state)

    def load_effects(self, effects: EffectsGram | Sequence[PerLevel | Tensor]) -> None:
        """Take a Gram matrix for all the grouping factors, or for each a `PerLevel` or a point's standard effects."""
        self._load_effects(effects)
        self.outdate_checkpoint()

    def _load_effects(self, effects: EffectsGram | Sequence[PerLevel | Tensor]) -> None:
        state: dict[str, Tensor] = {}
        self.gram = moved(effects, self.model.device) if isinstance(effects, EffectsGram) else None
        for at, own in enumerate(() if isinstance(effects, EffectsGram) else effects):
            parts = {"standard": own} if isinstance(own, Tensor) else own._asdict()
            state |= {f"{name}_{at}": x for name, x in parts.items() if x is not None}
        self.effects = self._parameters_from(state)

    def effects_by_factor(self) -> list[Any]:
        """What `load_effects` was given, if that was no Gram matrix."""

        def of_factor(at: int) -> PerLevel | Tensor:
            per_level = PerLevel._make(self.effects.get(f"{name}_{at}") for name in PerLevel._fields)
            return self.effects.get(f"standard_{at}", per_level)

        return list(map(of_factor, range(len(self.model.layout.groups))))

    def grams(self, model: Model) -> list[EffectsGram]:
        """Of a Normal guide's group effects. `model` is the guide's own in double precision, on any device."""
        if self.gram is not None:
            return [moved(self.gram, model.device)]
        return [each.to(model).gram(model, at) for at, each in enumerate(self.effects_by_factor())]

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
        fresh = {
            key: nn.ParameterDict({name: parameter.detach() for name, parameter in module.named_parameters()})
            for key, module in self.named_children()
        }
        return {name: x for name, x in super().__getstate__().items() if name != "_loan"} | {"_modules": fresh}

    @cached_property
    def _loan(self) -> Loan:
        """The parameters are scaled to the model's data, so their names tell models apart."""
        model = moved(self.model, CPU)
        key = [*model.digest(), model.columns, model.row_count, [f"{unit:.4g}" for unit in model.layout.unit.tolist()]]
        return Loan(self.name, f"{zlib.crc32(repr(key).encode()):08x}")

    @property
    def _trainable(self) -> dict[str, Tensor]:
        return dict(self.state.items()) | dict(self.effects.items())

    @property
    def _effects_size(self) -> int:
        return sum(math.prod(term.shape) for term in self.model.layout.groups)

    def _parameters_from(self, state: dict[str, Tensor]) -> nn.ParameterDict:
        home = self.model.device, self.model.dtype
        return nn.ParameterDict({name: x.to(*home, copy=True).contiguous() for name, x in state.items()})

    def _point(self) -> dict[str, Tensor]:
        layout = self.model.layout
        effects = zip(layout.groups, self.effects_by_factor(), strict=True)
        return layout.sites(self.loc) | {term.standard.name: x for term, x in effects}

    def _effects_at(self, point: Tensor, noise: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The standard effects, and their log Jacobian. Gram matrices need double precision."""
        model = self.model if self.model.dtype == torch.float64 else moved(self.model, self.model.device)
        layout, batch = model.layout, point.shape[:-1]
        noise = noise.double().reshape(-1, self._effects_size)
        b, theta = point.double().reshape(len(noise), -1).tensor_split([layout.size], dim=1)
        effects, log_jacobian = draw_effects(model, self.grams(model), b, theta, noise)
        sites = layout.hyperparameters.constrain(theta)
        standard = {
            term.standard.name: standardised(term, own, sites).mT.reshape(*batch, *term.shape).to(point.dtype)
            for term, own in zip(layout.groups, effects, strict=True)
        }
        return standard, log_jacobian.reshape(batch).to(point.dtype)

    def _sample(self, factor: JointFactor) -> dict[str, Tensor]:
        """The sites at a draw. Auxiliary sites carry its density: that of the noise, less the log Jacobian."""
        noise = _standard_noise("_noise", self.loc)
        of_effects = self.loc.new_zeros(self._effects_size)
        if self.model.layout.groups:
            of_effects = _standard_noise("_effects_noise", of_effects)
        sites, log_jacobian = self._at(factor, noise, of_effects)
        correction = dist.Delta(torch.zeros_like(log_jacobian), log_density=-log_jacobian)
        pyro.sample("_jacobian", correction, infer={"is_auxiliary": True})
        return sites

    def _at(self, factor: JointFactor, noise: Tensor, effects_noise: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The sites that this standard noise gives, and the log Jacobian."""
        layout = self.model.layout
        point = self.loc + factor.times(noise)
        sites = layout.sites(point)
        of_theta = layout.hyperparameters.log_jacobians(point[..., layout.size :], sites)
        log_jacobian = total([factor.log_det(), layout.log_volume(), *of_theta])
        if not layout.groups:
            return sites, log_jacobian
        effects, of_effects = self._effects_at(point, effects_noise)
        return sites | effects, log_jacobian + of_effects

    def _initial_effects(self) -> Sequence[PerLevel | Tensor]:
        return [PerLevel.untrained(self.model, term) for term in self.model.layout.groups]

    def _initial_factor(self, sds: Tensor) -> JointFactor:
        return JointFactor.diagonal(sds, self.model.layout.size)

    def _encode(self, factor: JointFactor) -> dict[str, Tensor]:
        """The unconstrained parameters from which `self.factor()` gives this covariance."""
        return {}


def _standard_noise(name: str, like: Tensor) -> Tensor:
    return pyro.sample(name, dist.Normal(torch.zeros_like(like), 1.0).to_event(1), infer={"is_auxiliary": True})
