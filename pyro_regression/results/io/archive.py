"""A record of plain values and arrays inside a netCDF file, written whole or not at all."""

import datetime
import hashlib
import json
import os
import uuid
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_regression.results.io.migrations import FORMAT, migrated

if TYPE_CHECKING:
    import xarray

GROUP = "pyro_regression"
DRAWN = ("posterior", "sample_stats")  # the groups of ArviZ's that a fit is read from


def write(path: str | PathLike[str], tree: "xarray.DataTree", record: dict[str, Any]) -> None:
    """Add `record` to ArviZ's `tree`, and replace the file at `path` with both."""
    import xarray

    arrays: list[np.ndarray] = []
    text = json.dumps(_packed(record, arrays))
    variables = {f"array{i}": ([f"array{i}_{axis}" for axis in range(x.ndim)], x) for i, x in enumerate(arrays)}
    tree[GROUP] = xarray.DataTree(xarray.Dataset(variables, attrs={"format": FORMAT, "record": text}))
    tree[GROUP].attrs["sha256"] = _digest(tree)

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    # HDF5 can crash the process when it closes a file after a failed write, so it only ever writes to memory.
    contents = tree.to_netcdf(engine="h5netcdf")
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "xb") as file:
            if target.exists():  # a private file stays private
                draft.chmod(target.stat().st_mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | PathLike[str]) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, Any]]:
    """The variables of each of `DRAWN`, and the record in today's format."""
    import xarray

    with open(Path(path).expanduser(), "rb") as file:
        try:
            with xarray.open_datatree(file, engine="h5netcdf", decode_times=False) as opened:
                tree = opened.load()
        except Exception as error:  # HDF5 raises all sorts for a broken file
            raise ValueError(f"It is damaged, or is not a netCDF file ({error}).") from error
    if GROUP not in tree.children or "format" not in tree[GROUP].attrs:
        raise ValueError("It was not written by Fit.save.")
    if (version := tree[GROUP].attrs["format"]) not in range(1, FORMAT + 1):
        raise ValueError(
            f"It has format version {version}, but this release reads up to {FORMAT}. Upgrade pyro_regression."
        )
    if tree[GROUP].attrs.get("sha256") != _digest(tree):
        raise ValueError("It is damaged: its contents do not match its checksum.")
    record = json.loads(tree[GROUP].attrs["record"], object_hook=lambda item: _unpacked(item, tree[GROUP]))
    variables: dict[str, Any] = {group: tree[group].data_vars if group in tree.children else {} for group in DRAWN}
    drawn = {group: {str(name): x.values for name, x in own.items()} for group, own in variables.items()}
    return drawn, migrated(record, int(version))


def _digest(tree: "xarray.DataTree") -> str:
    digest = hashlib.sha256(str(tree[GROUP].attrs.get("record")).encode())
    for group in sorted({GROUP, *DRAWN} & set(tree.children)):
        for name in sorted(map(str, tree[group].data_vars)):
            values = np.asarray(tree[group][name])
            digest.update(f"{name}{values.shape}".encode() + values.astype("<f8").tobytes())
    return digest.hexdigest()


def _packed(item: Any, arrays: list[np.ndarray]) -> Any:
    """`item` for JSON. Each object has one key that says what it holds, so no user's name can be taken for a tag."""
    if isinstance(item, Tensor | np.ndarray):
        arrays.append(item.detach().cpu().numpy() if isinstance(item, Tensor) else item)
        return {"array": len(arrays) - 1}
    if isinstance(item, dict):
        return {"dict": [[_packed(key, arrays), _packed(value, arrays)] for key, value in item.items()]}
    if isinstance(item, list | tuple):
        return [_packed(value, arrays) for value in item]
    if isinstance(item, pd.Interval):
        return {"interval": _packed([item.left, item.right, item.closed], arrays)}
    if isinstance(item, datetime.date):
        return {"time" if isinstance(item, datetime.datetime) else "date": item.isoformat()}
    item = item.item() if isinstance(item, np.generic) else item
    if not isinstance(item, str | int | float | None):
        raise ValueError(
            f"The level {item!r} is a {type(item).__name__}, which cannot be saved; convert its column to text."
        )
    return item


def _unpacked(item: dict[str, Any], group: Any) -> Any:
    ((tag, value),) = item.items()
    if tag == "array":
        return group[f"array{int(value)}"].values
    if tag == "interval":
        return pd.Interval(*value)
    return {"dict": dict, "time": pd.Timestamp, "date": datetime.date.fromisoformat}[tag](value)  # type: ignore[operator]
