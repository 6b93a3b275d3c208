"""Hand a posterior to ArviZ, 0.23 and 1.x alike."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pyro_regression.model import Hyperparameter, Model
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    import xarray

MOST_NUMBERS = 200_000_000  # draws × rows in one array, which ArviZ copies several times
DRAWS = ("chain", "draw")
TERM = "term"  # the dimension of a hyperparameter of which a model has several

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # each with its dimensions


def data_tree(fit: Result, observed: bool, log_likelihood: bool = False, predictive: bool = False) -> "xarray.DataTree":
    """ArviZ's groups, with every dimension named. Rows of weight zero are left out."""
    import xarray  # as slow to import as ArviZ, so only where it is used

    posterior, labels = _posterior(fit)
    groups = {"posterior": posterior}
    if observed or log_likelihood or predictive:
        needs_design = log_likelihood or predictive  # the vectors are the fit's own, whatever has become of X
        rows = (fit.training_rows() if needs_design or fit.rows is None else fit.rows).counted()
        labels["row"] = rows.origins
        vectors: Variables = {name: (("row",), vector.numpy().copy()) for name, vector in rows.vectors.items()}
        groups["observed_data"] = {"y": vectors.pop("y")}
        if vectors:
            groups["constant_data"] = vectors
    if log_likelihood or predictive:
        predictor = fit.posterior("a log likelihood or predictive draws")
        shape = (*fit.sites["coef"].shape[:2], len(rows))
        if len(rows) * len(predictor) > MOST_NUMBERS:
            raise ValueError(
                f"{len(predictor):,} draws of {len(rows):,} rows exceed the limit of {MOST_NUMBERS:,} numbers for LOO "
                "and ArviZ's per-row groups. Fit with fewer draws, or judge so many rows on held-out data."
            )
    if log_likelihood:
        values = predictor.over(rows, predictor.log_likelihood).T
        groups["log_likelihood"] = {"y": ((*DRAWS, "row"), values.reshape(shape))}
    if predictive:
        values = predictor.draws(rows, "response", fit.seed)
        groups["posterior_predictive"] = {"y": ((*DRAWS, "row"), values.reshape(shape))}

    def dataset(variables: Variables) -> xarray.Dataset:
        data = xarray.Dataset(variables)
        coordinates = {dim: labels.get(dim, np.arange(size)) for dim, size in data.sizes.items()}
        return data.assign_coords(coordinates).assign_attrs(inference_library="pyro_regression")

    return xarray.DataTree.from_dict({name: dataset(variables) for name, variables in groups.items()})


def _posterior(fit: Result) -> tuple[Variables, dict[Any, Any]]:
    """A variable for each site, except that labelled hyperparameters are stacked. And the dimensions' labels."""
    variables: Variables = {}
    labels: dict[Any, Any] = {}
    for parameter in fit.model.layout.parameters:
        dimensions = DRAWS if parameter.plate is None else (*DRAWS, parameter.plate)
        variables[parameter.name] = dimensions, fit.sites[parameter.name].copy()
        labels[parameter.plate] = list(parameter.labels)
    for variable, members in _stacked(fit.model).items():
        variables[variable] = (*DRAWS, TERM), np.stack([variables.pop(each.name)[1] for each in members], axis=-1)
        labels[TERM] = [each.label for each in members]
    return variables, labels


def sites_from(posterior: dict[str, np.ndarray], model: Model) -> dict[str, np.ndarray]:
    """The inverse of `_posterior`."""
    sites = dict(posterior)
    for variable, members in _stacked(model).items():
        stacked = sites.pop(variable)
        sites |= {each.name: stacked[..., at].copy() for at, each in enumerate(members)}
    return {"coef": np.empty((*sites[model.sites[0]].shape[:2], 0))} | sites  # without columns it is no site


def _stacked(model: Model) -> dict[str, list[Hyperparameter]]:
    groups: dict[str, list[Hyperparameter]] = {}
    for each in model.layout.hyperparameters:
        if each.label is not None:
            groups.setdefault(each.variable, []).append(each)
    return groups


def as_arviz(tree: "xarray.DataTree") -> Any:
    import arviz

    # ArviZ 1.x works on the tree itself.
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree
