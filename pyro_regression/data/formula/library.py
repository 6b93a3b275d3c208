"""The functions that a formula can call without the caller's help."""

from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS, stateful_transform

from pyro_regression.data.formula.levels import Categories
from pyro_regression.data.formula.smooths import smooth


def _factor(data: Any, levels: Any = None) -> Categories:
    """R's spelling of `C`."""
    return Categories(data, levels=levels)


def _ignoring_nan(transform: Any) -> Any:
    """formulaic's would spread one NaN to every row, and hide which is to blame."""

    @stateful_transform
    def wrapped(data: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
        if not _state:
            transform(np.asarray(data)[np.isfinite(data)], *args, _state=_state, **kwargs)
        return transform(data, *args, _state=_state, **kwargs)

    return wrapped


LIBRARY: dict[str, Any] = {name: TRANSFORMS[name] for name in TRANSFORMS.keys() - {"Q", "hashed", "lag"}}
LIBRARY |= {"C": Categories, "factor": _factor, "abs": np.abs, "sqrt": np.sqrt, "s": smooth}
LIBRARY |= {name: _ignoring_nan(LIBRARY[name]) for name in ("center", "scale", "standardize")}

MODULES = {"np", "contr"}
CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}

# Without these, bs refuses new rows beyond the training range, and cr and cc repeat the intercept.
DEFAULTS = {"bs": {"extrapolation": "extend"}} | {name: {"constraints": "center"} for name in ("cr", "cs", "cc")}
