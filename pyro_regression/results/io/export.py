"""Hand a posterior to ArviZ, 0.23 and 1.x alike."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_regression.model import Model
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    import xarray

MOST_NUMBERS = 200_000_000  # draws × rows in one array, which ArviZ copies several times
DRAWS = ("chain", "draw")

Arrays = dict[str, tuple[tuple[str, ...], np.ndarray]]  # each with its dimensions


def data_tree(fit: Result, observed: bool, log_likelihood: bool = False, predictive: bool = False) -> "xarray.DataTree":
    """ArviZ's groups, with every dimension named. Rows of weight zero are left out."""
    import xarray  # as slow to import as ArviZ, so only where it is used

    posterior, labels = _posterior(fit)
    groups = {"posterior": posterior}
    if fit.sample_stats:
        groups["sample_stats"] = {name: (DRAWS, x.copy()) for name, x in fit.sample_stats.items()}
    if observed or log_likelihood or predictive:
        needs_design = log_likelihood or predictive  # the vectors are the fit's own, whatever has become of X
        rows = (fit.training_rows() if needs_design or fit.rows is None else fit.rows).counted()
        labels["row"] = rows.origins
        vectors: Arrays = {name: (("row",), vector.numpy().copy()) for name, vector in rows.vectors.items()}
        groups["observed_data"] = {"y": vectors.pop("y")}
        if vectors:
            groups["constant_data"] = vectors
    if log_likelihood or predictive:
        predictor = fit.posterior("a log likelihood or predictive draws")
        shape = (*fit.joint_sites[fit.model.coefficients.site].shape[:2], len(rows))
        if len(rows) * len(predictor) > MOST_NUMBERS:
            raise ValueError(
                f"{len(predictor):,} draws of {len(rows):,} rows exceed the limit of {MOST_NUMBERS:,} numbers for "
                "ArviZ's per-row groups. Fit with fewer draws, or use loo() and plot_ppc(), which have no such limit."
            )
    if log_likelihood:
        values = predictor.over(rows, predictor.log_likelihood).T
        groups["log_likelihood"] = {"y": ((*DRAWS, "row"), values.reshape(shape))}
    if predictive:
        values = predictor.draws(rows, "response", fit.seed)
        groups["posterior_predictive"] = {"y": ((*DRAWS, "row"), values.reshape(shape))}

    def dataset(variables: Arrays) -> xarray.Dataset:
        data = xarray.Dataset(variables)
        coordinates = {dim: labels.get(dim, np.arange(size)) for dim, size in data.sizes.items()}
        return data.assign_coords(coordinates).assign_attrs(inference_library="pyro_regression")

    return xarray.DataTree.from_dict({name: dataset(variables) for name, variables in groups.items()})


def _posterior(fit: Result) -> tuple[Arrays, dict[Any, Any]]:
    """A variable for each reported site, except that labelled ones are stacked. And the dimensions' labels."""
    sites, layout = fit.joint_sites, fit.model.layout
    variables: Arrays = {}
    labels: dict[Any, Any] = {}
    for parameter in layout.reported:
        dimension = f"{parameter.name}_term" if parameter.columns else parameter.plate
        variables[parameter.name] = DRAWS if dimension is None else (*DRAWS, dimension), sites[parameter.name].copy()
        labels[dimension] = list(parameter.columns or parameter.labels)
    for variable, members in _stacked(fit.model).items():
        term = "category" if variable in ("intercept", "coef") else f"{variable}_term"
        dimensions, draws = zip(*map(variables.pop, members), strict=True)
        variables[variable] = (*dimensions[0], term), np.stack(draws, axis=-1)
        labels[term] = list(members.values())
    for group in layout.groups:
        level, column = _name(group.grouping.name, "level"), _name(group.name, "column")
        variables[_name(group.name, "effect")] = (*DRAWS, level, column), sites[group.effects.name].copy()
        labels[level] = _coordinates(group.grouping.levels)
        labels[column] = list(group.effects.columns)
    return variables, labels


def sites_from(posterior: dict[str, np.ndarray], model: Model) -> dict[str, np.ndarray]:
    """The inverse of `_posterior`."""
    sites = dict(posterior)
    chains = next(iter(sites.values())).shape[:2]
    for variable, members in _stacked(model).items():
        stacked = sites.pop(variable)
        sites |= {name: stacked[..., at].copy() for at, name in enumerate(members)}
    for group in model.layout.groups:
        sites[group.effects.name] = sites.pop(_name(group.name, "effect"))
    return {term.site: np.empty((*chains, 0)) for term in model.layout.coefficients} | sites  # without columns, no site


def _stacked(model: Model) -> dict[str, dict[str, str]]:
    """The sites that are named `variable[label]`: by variable, each one's label."""
    stacks: dict[str, dict[str, str]] = {}
    for parameter in model.layout.reported:
        variable, _, label = parameter.name.partition("[")
        if label:
            stacks.setdefault(variable, {})[parameter.name] = label.removesuffix("]")
    return stacks


def _name(owner: str, part: str) -> str:
    """In a tree of groups, a slash would start a path."""
    return f"{owner.replace('/', '%2F')}_{part}"


def _coordinates(levels: tuple[Any, ...]) -> np.ndarray:
    """Numbers stay numbers. All else is text, which netCDF can hold."""
    index = pd.Index(levels, tupleize_cols=False)
    return index.to_numpy() if index.dtype.kind in "iuf" else np.array(list(map(str, levels)), object)


def as_arviz(tree: "xarray.DataTree") -> Any:
    import arviz

    # ArviZ 1.x works on the tree itself.
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree
