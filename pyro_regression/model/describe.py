"""Priors in words, for the report."""

from pyro.distributions import FoldedDistribution
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.priors import Prior


def describe(prior: Distribution) -> str:
    if isinstance(prior, FoldedDistribution):
        return f"|{describe(prior.base_dist)}|"
    arguments = [f"{name}={_numbers(getattr(prior, name))}" for name in prior.arg_constraints if hasattr(prior, name)]
    return f"{type(prior).__name__}({', '.join(arguments)})"


def describe_prior(kind: type[Prior], loc: Tensor, scale: Tensor | str) -> str:
    return f"{kind.__name__}(loc={_numbers(loc)}, scale={scale if isinstance(scale, str) else _numbers(scale)})"


def _numbers(values: Tensor) -> str:
    entries = values.reshape(-1).tolist()
    if min(entries) == max(entries):
        return f"{entries[0]:.4g}"
    if len(entries) > 6:
        return f"{min(entries):.3g} to {max(entries):.3g}"
    return f"[{', '.join(f'{entry:.3g}' for entry in entries)}]"
