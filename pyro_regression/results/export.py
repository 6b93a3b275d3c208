"""Hand a posterior to ArviZ, 0.23 and 1.x alike."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray


def data_tree(groups: Mapping[str, Mapping[str, np.ndarray]], features: Sequence[str]) -> "xarray.DataTree":
    """ArviZ's groups, with every dimension named."""
    import xarray  # as slow to import as ArviZ, so only where it is used

    def dataset(group: str, variables: Mapping[str, np.ndarray]) -> xarray.Dataset:
        leading = () if group.endswith("_data") else ("chain", "draw")
        own = {"coef": ("feature",)} if group == "posterior" else dict.fromkeys(variables, ("row",))
        data = xarray.Dataset({name: (leading + own.get(name, ()), values) for name, values in variables.items()})
        coordinates = {dim: list(features) if dim == "feature" else np.arange(size) for dim, size in data.sizes.items()}
        return data.assign_coords(coordinates).assign_attrs(inference_library="pyro_regression")

    return xarray.DataTree.from_dict({name: dataset(name, group) for name, group in groups.items() if group})


def as_arviz(tree: "xarray.DataTree") -> Any:
    import arviz

    # ArviZ 1.x works on the tree itself.
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree
