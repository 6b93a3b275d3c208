"""Draws that Pyro's own SVI or MCMC has made of one of our models, as the runner would hand them back."""

import math
from collections.abc import Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, listing, warn
from pyro_regression.data.tables import as_array
from pyro_regression.hardware import CPU
from pyro_regression.inference import Diagnostics, Outcome
from pyro_regression.inference.mcmc.diagnostics import convergence_of
from pyro_regression.inference.outcome import in_chains
from pyro_regression.model import Model, Sites
from pyro_regression.model.terms import Parameter
from pyro_regression.results.prediction import drawn_sites

FEWEST_TO_CHECK = 100  # draws in a chain
HIGHEST_R_HAT = 1.1  # of a run whose length is not ours to choose


def supplied(model: Model, samples: Any) -> Outcome:
    """`model` is on the CPU, in double precision."""
    stats: Sites = {}
    mcmc = samples if isinstance(samples, pyro.infer.MCMC) else None
    if mcmc is not None:
        samples = mcmc.get_samples(group_by_chain=True)
    values = _latents(model, samples)
    shape = next(iter(values.values())).shape[:2]
    flat = {name: x.flatten(0, 1) for name, x in values.items()}
    is_point = mcmc is None and all(_never_moves(x) for x in values.values())

    def sampler(parameter: Parameter, distribution: dist.Distribution) -> Tensor:
        x = flat[parameter.name] if parameter.plate else flat[parameter.name][:, None]
        if not (x.isfinite().all() and distribution.support.check(x).all()):
            raise ValueError(f"The samples of {parameter.name!r} hold values that its prior does not allow.")
        return x

    sites = drawn_sites(model, sampler, shape.numel())
    means = {name: x.mean(0) for name, x in sites.items()}
    if is_point:
        report = Diagnostics(guide="supplied", method="point", converged=None, steps=0, device="cpu")
        return Outcome({name: x[None, None] for name, x in means.items()}, means, [], report)

    if mcmc is not None and (divergences := mcmc.diagnostics().get("divergences")) is not None:
        stats["diverging"] = torch.zeros(shape, dtype=torch.bool, device=CPU)
        for chain, places in zip(stats["diverging"], divergences.values(), strict=True):
            chain[places] = True
    is_one_run = shape[0] == 1 and mcmc is None
    draws = {name: in_chains(x) if is_one_run else x.unflatten(0, shape) for name, x in sites.items()}
    return Outcome(draws, means, [], _checked(values, stats), stats)


def _never_moves(chains: Tensor) -> bool:
    return bool((chains == chains[0, 0]).all())


def _checked(chains: Sites, stats: Sites) -> Diagnostics:
    length = next(iter(chains.values())).shape[1]
    r_hat = ess = None
    if length >= FEWEST_TO_CHECK:
        r_hat, ess = convergence_of(x[:, : length // 2 * 2] for x in chains.values())
    has_failed = r_hat is not None and not r_hat <= HIGHEST_R_HAT
    if stuck := [name for name, x in chains.items() if _never_moves(x)]:
        warn(f"These samples are no posterior, since {listing(stuck)} never moves in them.", ConvergenceWarning)
    elif has_failed:
        warn(f"These samples have not converged: R-hat is {r_hat:.2f}. Run the chains for longer.", ConvergenceWarning)
    divergences = int(stats["diverging"].sum()) if stats else None
    return Diagnostics(
        guide="supplied",
        method="supplied",
        converged=False if has_failed or stuck else None,
        steps=0,
        device="cpu",
        r_hat=r_hat,
        ess=ess,
        divergences=divergences,
    )


def _latents(model: Model, samples: Any) -> Sites:
    """Each (chain, draw, …), without the dimensions of length 1 that plates leave."""
    if not isinstance(samples, Mapping):
        raise TypeError(f"samples must be a pyro.infer.MCMC that has run, or a dict by site, not {type(samples)}.")
    if absent := [name for name in model.sites if name not in samples]:
        raise ValueError(
            f"The samples lack {listing(absent)}. Give Predictive return_sites=model.sites, and take off any prefix "
            "that a scope has added."
        )
    values = {}
    for parameter in model.latents:
        x = torch.tensor(as_array(samples[parameter.name], parameter.name), dtype=torch.float64, device=CPU)
        own = [len(each) for each in (parameter.labels, parameter.columns) if len(each)]
        sizes, own_sizes = ([size for size in shape if size != 1] for shape in (x.shape, own))
        leading = sizes[: len(sizes) - len(own_sizes)]
        if sizes != leading + own_sizes or len(leading) > 2 or not x.numel():
            raise ValueError(
                f"The samples of {parameter.name!r} must have the shape {('draw', *own)} or "
                f"{('chain', 'draw', *own)}, but have {tuple(x.shape)}."
            )
        values[parameter.name] = x.reshape(math.prod(leading[:-1]), -1, *own)
    if len(shapes := {tuple(x.shape[:2]) for x in values.values()}) > 1:
        raise ValueError(f"The sites must have as many chains and draws as each other, but have {listing(shapes)}.")
    return values
