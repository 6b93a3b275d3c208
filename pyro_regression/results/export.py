"""Hand a posterior to ArviZ, 0.23 and 1.x alike."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray

    from pyro_regression.results.fit import Fit

MOST_NUMBERS = 200_000_000  # draws × rows in one array, which ArviZ copies several times


def data_tree(fit: "Fit", observed: bool, log_likelihood: bool = False, predictive: bool = False) -> "xarray.DataTree":
    """ArviZ's groups, with every dimension named. Rows of weight zero are left out."""
    import xarray  # as slow to import as ArviZ, so only where it is used

    def dataset(variables: dict[str, np.ndarray], *dims: str) -> xarray.Dataset:
        data = xarray.Dataset({name: (dims[: values.ndim], values) for name, values in variables.items()})
        coordinates = {dim: labels.get(dim, np.arange(size)) for dim, size in data.sizes.items()}
        return data.assign_coords(coordinates).assign_attrs(inference_library="pyro_regression")

    labels: dict[Any, Any] = {"feature": list(fit.model.features)}
    groups = {
        "posterior": dataset({name: fit.sites[name].copy() for name in fit.model.sites}, "chain", "draw", "feature")
    }
    if observed or log_likelihood or predictive:
        needs_design = log_likelihood or predictive  # the vectors are the fit's own, whatever has become of X
        rows = (fit.training_rows() if needs_design or fit.rows is None else fit.rows).counted()
        labels["row"], vectors = rows.origins, {name: vector.numpy().copy() for name, vector in rows.vectors.items()}
        groups["observed_data"] = dataset({"y": vectors.pop("y")}, "row")
        groups |= {"constant_data": dataset(vectors, "row")} if vectors else {}
    if log_likelihood or predictive:
        predictor, shape = (
            fit.posterior("a log likelihood or predictive draws"),
            (*fit.sites["coef"].shape[:2], len(rows)),
        )
        if len(rows) * len(predictor) > MOST_NUMBERS:
            raise ValueError(
                f"{len(predictor):,} draws of {len(rows):,} rows exceed the limit of {MOST_NUMBERS:,} numbers for LOO "
                "and ArviZ's per-row groups. Fit with fewer draws, or judge so many rows on held-out data."
            )
    if log_likelihood:
        values = predictor.over(rows, predictor.log_likelihood).T
        groups["log_likelihood"] = dataset({"y": values.reshape(shape)}, "chain", "draw", "row")
    if predictive:
        values = predictor.draws(rows, "response", fit.seed)
        groups["posterior_predictive"] = dataset({"y": values.reshape(shape)}, "chain", "draw", "row")
    return xarray.DataTree.from_dict(groups)


def as_arviz(tree: "xarray.DataTree") -> Any:
    import arviz

    # ArviZ 1.x works on the tree itself.
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree
