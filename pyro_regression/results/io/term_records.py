"""A model's terms as plain records. Each names its linear predictor by its place in a list of those.

The keys here are the saved format, and owe nothing to the names of attributes. Changing one needs a migration.
"""

import torch

from pyro_regression.data.structure import Grouping
from pyro_regression.model import Hyperparameter
from pyro_regression.model.terms import (
    BoundedIntercept,
    Coefficients,
    ColumnGroup,
    Cutpoints,
    GroupEffects,
    Intercept,
    LinearPredictor,
    Term,
)
from pyro_regression.model.terms.coefficients import Following
from pyro_regression.model.terms.cutpoints import OnEachCutpoint
from pyro_regression.model.terms.recoding import Recoding
from pyro_regression.results.io.migrations import Record
from pyro_regression.results.io.prior_records import (
    density_from,
    density_record,
    hyperparameter_from,
    hyperparameter_record,
)

_tensor = torch.from_numpy


def predictor_record(predictor: LinearPredictor) -> Record:
    """The first so many columns are given by their count."""
    columns = predictor.columns
    return {
        "name": predictor.name,
        "position": predictor.position,
        "columns": len(columns) if isinstance(columns, range) else columns,
        "offset": predictor.offset,
        "is_class": predictor.is_class,
    }


def predictor_from(record: Record) -> LinearPredictor:
    columns = range(record["columns"]) if isinstance(record["columns"], int) else tuple(record["columns"])
    return LinearPredictor(record["name"], record["position"], columns, record["offset"], record["is_class"])


def term_record(term: Term, predictors: list[LinearPredictor]) -> Record:
    return _own_record(term, predictors) | {"predictor": predictors.index(term.predictor)}


def _own_record(term: Term, predictors: list[LinearPredictor]) -> Record:
    match term:
        case Cutpoints():
            return _place_record(term) | {
                "term": "cutpoints",
                "labels": term.labels,
                "density": density_record(term.density.each),
                "gaps": term.density.gaps,
                "weights": term.density.weights,
            }
        case Intercept():
            follows = list(map(predictors.index, term.follows))
            return _place_record(term) | {
                "term": "intercept",
                "density": density_record(term.density),
                "follows": follows,
            }
        case BoundedIntercept():
            return {"term": "bounded intercept", "hyperparameter": hyperparameter_record(term.hyperparameters[0])}
        case Coefficients():
            following = None
            if term.following is not None:
                later = list(map(predictors.index, term.following.later))
                following = {"later": later, "columns": term.following.columns.to(torch.int8)}
            return {
                "term": "coefficients",
                "features": list(term.features),
                "groups": [{"columns": each.columns, "density": density_record(each.density)} for each in term.groups],
                "scales": list(map(hyperparameter_record, term.hyperparameters)),
                "recoding": term.recoding and _recoding_record(term.recoding),
                "following": following,
                "level": term.level,
                "centre": term.centre,
                "unit": term.unit,
            }
        case GroupEffects():
            return {
                "term": "group effects",
                "grouping": _grouping_record(term.grouping),
                "centre": term.centre,
                "sds": [hyperparameter_record(sd) if isinstance(sd, Hyperparameter) else sd for sd in term.sds],
                "partial_correlations": list(map(hyperparameter_record, term.partial_correlations)),
            }
    raise NotImplementedError(f"{type(term).__name__} has no record.")


def term_from(record: Record, predictors: list[LinearPredictor]) -> Term:
    predictor = predictors[record["predictor"]]
    match record["term"]:
        case "cutpoints":
            density = OnEachCutpoint(density_from(record["density"]), tuple(record["gaps"]), _tensor(record["weights"]))
            return Cutpoints(
                predictor=predictor, density=density, labels=tuple(record["labels"]), **_place_from(record)
            )
        case "intercept":
            follows = tuple(predictors[at] for at in record["follows"])
            return Intercept(
                predictor=predictor, density=density_from(record["density"]), follows=follows, **_place_from(record)
            )
        case "bounded intercept":
            return BoundedIntercept(
                predictor=predictor, hyperparameters=(hyperparameter_from(record["hyperparameter"]),)
            )
        case "coefficients":
            groups = [ColumnGroup(_tensor(each["columns"]), density_from(each["density"])) for each in record["groups"]]
            following = None
            if (own := record["following"]) is not None:
                following = Following(tuple(predictors[at] for at in own["later"]), _tensor(own["columns"]).bool())
            return Coefficients(
                predictor=predictor,
                features=tuple(record["features"]),
                groups=tuple(groups),
                hyperparameters=tuple(map(hyperparameter_from, record["scales"])),
                recoding=record["recoding"] and _recoding_from(record["recoding"]),
                following=following,
                level=_tensor(record["level"]),
                centre=_tensor(record["centre"]),
                unit=_tensor(record["unit"]),
            )
        case "group effects":
            return GroupEffects(
                predictor=predictor,
                grouping=_grouping_from(record["grouping"]),
                centre=_tensor(record["centre"]),
                sds=tuple(hyperparameter_from(sd) if isinstance(sd, dict) else _tensor(sd) for sd in record["sds"]),
                partial_correlations=tuple(map(hyperparameter_from, record["partial_correlations"])),
            )
    raise KeyError(record["term"])


def _place_record(term: Intercept) -> Record:
    return {"anchor": term.anchor, "centre": term.centre, "level": term.level, "unit": term.unit}


def _place_from(record: Record) -> Record:
    return {key: _tensor(record[key]) for key in ("anchor", "centre", "level", "unit")}


def _grouping_record(grouping: Grouping) -> Record:
    return {
        "name": grouping.name,
        "levels": grouping.levels,
        "columns": grouping.columns,
        "blocks": grouping.blocks,
        "has_intercept": grouping.has_intercept,
        "start": grouping.start,
        "parameter": grouping.parameter,
    }


def _grouping_from(record: Record) -> Grouping:
    levels, columns, blocks = (tuple(record[key]) for key in ("levels", "columns", "blocks"))
    return Grouping(
        record["name"], levels, columns, blocks, record["has_intercept"], record["start"], record["parameter"]
    )


def _recoding_record(recoding: Recoding) -> Record:
    return {"columns": recoding.columns, "rows": recoding.rows.double(), "shift": recoding.shift}


def _recoding_from(record: Record) -> Recoding:
    return Recoding.of(_tensor(record["columns"]), _tensor(record["rows"]), _tensor(record["shift"]))
