"""Random numbers that repeat for the same work, differ for other work, and leave torch's own state alone."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The functions of torch that draw random numbers. Each takes `generator=`.
_SAMPLERS = frozenset(
    [
        *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
        *("normal", "bernoulli", "binomial", "poisson", "multinomial", "_standard_gamma", "_sample_dirichlet"),
        *("uniform_", "normal_", "log_normal_", "bernoulli_", "cauchy_", "exponential_", "geometric_", "random_"),
    ]
)


def fresh_seed() -> int:
    return secrets.randbits(63)


def checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}.")
    return int(seed)


def derived_seed(seed: int, *purpose: object) -> int:
    """A seed whose stream is independent of that for any other `seed` or `purpose`, which counts by its repr."""
    digest = hashlib.blake2b(repr((checked_seed(seed), purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def generator_from(seed: int, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def randn(*shape: int, generator: torch.Generator) -> Tensor:
    """Standard Normal noise in float64. It is drawn in float32, which is several times faster."""
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=generator.device).double()


def uniform(*shape: int, generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)


def exponential(*shape: int, generator: torch.Generator) -> Tensor:
    """By inversion, which is several times faster than torch's own."""
    return uniform(*shape, generator=generator).log_().neg_()


def gamma(concentration: Tensor, generator: torch.Generator) -> Tensor:
    return torch._standard_gamma(concentration, generator)


class Seeded(TorchFunctionMode):
    """Within this context, and in this thread alone, torch draws from generators of its own.

    It is for code that takes no generator, such as a distribution's `sample`. Seeding torch's global
    generator and restoring it afterwards would make other threads repeat their numbers.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with each call inside this context. The generators go on from one call to the next."""

        def seeded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return seeded

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", None) in _SAMPLERS and kwargs.get("generator") is None:
            device = _device_of_result(args, kwargs)
            if device not in self.generators:
                self.generators[device] = generator_from(derived_seed(self.seed, len(self.generators)), device)
            kwargs = kwargs | {"generator": self.generators[device]}
        return function(*args, **kwargs)


def _device_of_result(args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    return tensors[0].device if tensors else torch.get_default_device()
