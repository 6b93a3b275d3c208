"""From the `prior` argument to a prior for every coefficient."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.alerts import listing
from pyro_regression.data import Moments
from pyro_regression.data.tables import Table
from pyro_regression.model.describe import describe, describe_prior
from pyro_regression.model.site_priors import LocationScale
from pyro_regression.priors import Normal, Prior, numbers

PriorSpec: TypeAlias = Prior | Mapping[Any, Prior] | None

WIDTH = 2.5  # a default prior's sd, in effects of the size of the response's own spread


class CoefPrior(NamedTuple):
    prior: LocationScale
    hyperprior: dist.Distribution | None  # of the learned scale
    description: dict[str, str]


def coef_prior(spec: PriorSpec, table: Table, moments: Moments, centred: bool, y_scale: Tensor) -> CoefPrior:
    spread = torch.where(moments.binary, 1, moments.spread(centred)[:-1])
    groups = _groups(spec, table)
    learner = _learner([prior for prior, _ in groups.values()])
    # A fixed default on wide data would put nearly all its mass on wild predictions.
    learns_default = len(spread) > moments.count / 2 and not isinstance(learner, Distribution)

    kinds: dict[type[Prior], Tensor] = {}
    loc, scale, learned = torch.zeros_like(spread), y_scale / spread, torch.zeros_like(moments.binary)
    description = {}
    for label, (prior, columns) in groups.items():
        kind, names = type(prior), [table.names[column] for column in columns]
        kinds.setdefault(kind, torch.zeros_like(learned))[columns] = True
        loc[columns] = _per_column(prior.loc, names, spread, "loc")
        if kind.precision == 0:
            words = "flat"
        elif isinstance(prior.scale, Distribution):
            learned[columns], scale[columns] = True, 1
            words = describe_prior(kind, loc[columns], "prior_scale")
        elif isinstance(prior.scale, str) or (prior.scale is None and learns_default):
            learned[columns], scale[columns] = True, 1 / spread[columns]
            words = describe_prior(kind, loc[columns], "prior_scale / the column's spread")
            words += ", learned since there are more columns than half the rows" * (prior.scale is None)
        elif prior.scale is None:
            inflation = moments.span(centred).inflation
            scale[columns] *= WIDTH * (inflation[columns] * kind.precision).sqrt()
            words = describe_prior(kind, loc[columns], scale[columns]) + ", scaled to the data"
        else:
            scale[columns] = _per_column(prior.scale, names, spread, "scale")
            words = describe_prior(kind, loc[columns], scale[columns])
        description[label] = words

    hyperprior = None
    if learned.any():
        hyperprior = learner if isinstance(learner, Distribution) else _default_hyperprior(y_scale, learned)
        description["prior_scale"] = describe(hyperprior)
    return CoefPrior(LocationScale(kinds or {Normal: learned}, loc, scale, learned), hyperprior, description)


def _default_hyperprior(y_scale: Tensor, learned: Tensor) -> dist.Distribution:
    """The learned columns together get the width that one column has under the fixed default."""
    return dist.FoldedDistribution(dist.StudentT(y_scale.new_tensor(4.0), 0.0, WIDTH * y_scale / learned.sum().sqrt()))


def _groups(spec: PriorSpec, table: Table) -> dict[str, tuple[Prior, list[int]]]:
    """Each prior with the columns that it applies to, under a label for the report."""
    everything = list(range(len(table.names)))
    if not isinstance(spec, Mapping):
        prior = _checked(Normal() if spec is None else spec)
        return {"coef": (prior, everything)} if everything else {}
    known = table.groups
    spellings = {_spelling(name): name for name in known if table.terms}  # a formula is tidied when it is read
    spec = {name if name in known else spellings.get(_spelling(name), name): spec[name] for name in spec}
    if unknown := [name for name in spec if str(name) not in known]:
        raise ValueError(
            f"prior names {listing(unknown)}, which matches no column. The valid names are {listing(known, 50)}. "
            "The intercept's prior goes in intercept_prior."
        )
    groups, taken = {}, set[int]()
    for name in sorted(spec, key=lambda name: len(known[str(name)])):  # a column's own prior beats its term's
        if columns := [column for column in known[str(name)] if column not in taken]:
            groups[f"coef[{name}]"] = (_checked(spec[name]), columns)
            taken.update(columns)
    if rest := [column for column in everything if column not in taken]:
        groups["other coef" if groups else "coef"] = (Normal(), rest)
    return groups


def _spelling(name: object) -> str:
    return str(name).replace(" ", "").replace('"', "'")


def _checked(prior: object) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be pr.Normal(), pr.Laplace(), pr.Flat() or a dict of them, not {prior!r}.")
    return prior


def _learner(priors: list[Prior]) -> Distribution | str | None:
    """The one way in which these priors ask to learn a scale."""
    asked = [prior.scale for prior in priors if isinstance(prior.scale, Distribution | str)]
    if any(scale is not asked[0] and scale != asked[0] for scale in asked):
        raise ValueError(
            "A model has at most one learned scale: give the priors that learn it the same `scale` object."
        )
    return asked[0] if asked else None


def _per_column(values: Any, names: list[str], like: Tensor, what: str) -> Tensor:
    if isinstance(values, pd.Series) and (values.index.dtype.kind != "i" or set(names) <= set(map(str, values.index))):
        values = values.rename(str)
        if absent := [name for name in names if name not in values.index]:
            raise ValueError(f"The prior's {what} is labelled, but has no entry for {listing(absent)}.")
        values = values[names]
    array = numbers(values, what)
    if array.shape not in ((), (len(names),)):
        raise ValueError(f"The prior's {what} has shape {array.shape}, but there are {len(names)} columns for it.")
    return like.new_tensor(array)
