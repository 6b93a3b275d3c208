"""A guide as a plain record.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

import numpy as np
import torch

from pyro_regression.guides import GUIDES, Guide
from pyro_regression.guides.effects import EffectsGram, PerLevel
from pyro_regression.linalg.blocked import BlockedGram, Shape, Structure
from pyro_regression.linalg.patterns import FullPattern, Pattern, SparsePattern
from pyro_regression.model import Model
from pyro_regression.results.io.migrations import Record

# Each key in a file, and what the code calls it.
_STATE = {key: key for key in ("loc", "log_sd", "log_scale", "triangle", "span", "hyper_columns")}

_tensor = torch.from_numpy


def guide_record(guide: object) -> Record | None:
    """A guide that the user brought is code, and is left out."""
    if not isinstance(guide, Guide):
        return None
    keys = {name: key for key, name in _STATE.items()}
    record: Record = {"kind": guide.name, "state": {keys[name]: value for name, value in guide.state.items()}}
    if guide.gram is not None:
        record["gram"] = _gram_record(guide.gram)
    elif guide.model.layout.groups:
        record["effects"] = list(map(_effects_record, guide.effects_by_factor()))
    return record


def guide_from(record: Record | None, model: Model) -> Guide | None:
    if record is None:
        return None
    guide = GUIDES[record["kind"]](model)
    guide.state = torch.nn.ParameterDict(
        {_STATE[key]: _tensor(x).to(model.dtype) for key, x in record["state"].items()}
    )
    if "gram" in record:
        guide.load_effects(_gram_from(record["gram"]))
    elif "effects" in record:
        guide.load_effects(list(map(_effects_from, record["effects"])))
    guide.outdate_checkpoint()
    return guide


def _effects_record(effects: PerLevel | torch.Tensor) -> Record | torch.Tensor:
    if isinstance(effects, torch.Tensor):
        return effects
    return {"log_root": effects.log_root, "loading": effects.loading, "triangle": effects.triangle}


def _effects_from(record: Record | np.ndarray) -> PerLevel | torch.Tensor:
    if isinstance(record, np.ndarray):
        return _tensor(record)
    triangle = None if record["triangle"] is None else _tensor(record["triangle"])
    return PerLevel(_tensor(record["log_root"]), _tensor(record["loading"]), triangle)


def _gram_record(gram: EffectsGram) -> Record:
    matrix, structure = gram.matrix, gram.matrix.structure
    pattern = structure.pattern
    return {
        "order": gram.order,
        "own": matrix.own,
        "strips": matrix.strips,
        "tail": matrix.tail,
        "nested": structure.nested,
        "parents": structure.parents,
        "crossed": structure.crossed,
        "meetings": [pattern.levels, pattern.columns] if isinstance(pattern, SparsePattern) else None,
    }


def _gram_from(record: Record) -> EffectsGram:
    nested, crossed = (tuple(map(Shape._make, record[key])) for key in ("nested", "crossed"))
    size = len(record["tail"]), nested[0].levels
    pattern: Pattern = FullPattern(*size)
    if record["meetings"] is not None:
        pattern = SparsePattern(*size, *map(_tensor, record["meetings"]))
    structure = Structure(nested, tuple(map(_tensor, record["parents"])), crossed, pattern)
    matrix = BlockedGram(structure, _tensor(record["own"]), _tensor(record["strips"]), _tensor(record["tail"]))
    return EffectsGram(tuple(record["order"]), matrix)
