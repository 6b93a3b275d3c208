"""The hyperparameters of the coefficients' priors: which priors share one, what it is called, and its own prior."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.model.columns import Columns
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.prior_dict import Assignment, label_of
from pyro_regression.model.scales import DEFAULT_WIDTH, DataScales
from pyro_regression.model.terms.coefficients import SMOOTH_SD
from pyro_regression.priors import Flat, HalfStudentT, Horseshoe
from pyro_regression.tensors import moved

SCALE_DF = 4.0  # of a learned scale's half-Student-t prior: tails that give way to data, and a finite variance
SCALE_MEDIAN = 0.7407  # of that, at the scale 1
EXPECTED = 5  # coefficients that matter under a horseshoe, or half of them if that is fewer


def learned_scales(assigned: Sequence[Assignment], columns: Columns) -> list[Hyperparameter | None]:
    """Each assignment's, if it has one."""
    scales = columns.scales
    sharing = _sharing_a_scale(assigned, scales.default_is_learned)
    learned: list[Hyperparameter | None] = [None] * len(assigned)
    of_smooths = [places for places in sharing if all(assigned[at].is_smooth for at in places)]
    for places in sharing:
        members = [assigned[at] for at in places]
        prior, guess = _scale_prior(members, columns)
        if places in of_smooths:
            label = label_of(members) if scales.predictor.is_class else scales.predictor.title(label_of(members))
            scale = Hyperparameter.of(SMOOTH_SD, prior, guess, label)
        else:
            is_alone = len(sharing) - len(of_smooths) == 1
            variable = scales.predictor.shared("prior_scale")
            scale = Hyperparameter.of(variable, prior, guess, None if is_alone else label_of(members))
        for at in places:
            learned[at] = scale
    return learned


def _sharing_a_scale(assigned: Sequence[Assignment], default_is_learned: bool) -> list[list[int]]:
    """The places of the assignments under each learned scale.

    Those that hold one distribution object share theirs, and so do like defaults.
    """
    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for at, prior in enumerate(each.prior for each in assigned):
        if isinstance(prior.scale, Distribution):
            sharing[prior.scale].append(at)
        elif isinstance(prior.scale, str):
            sharing[at].append(at)
        elif prior.scale is None and isinstance(prior, Horseshoe):
            sharing["horseshoe", prior.expected].append(at)
        elif prior.scale is None and default_is_learned and not isinstance(prior, Flat):
            sharing["default"].append(at)
    return list(sharing.values())


def learned_slabs(assigned: Sequence[Assignment], columns: Columns) -> list[Hyperparameter | None]:
    """Each assignment's, if it is a horseshoe whose slab has a prior."""
    scales = columns.scales
    given = [each.prior.slab if isinstance(each.prior, Horseshoe) else None for each in assigned]
    priors = list(dict.fromkeys(slab for slab in given if isinstance(slab, Distribution)))
    learned = {}
    for prior in priors:
        members = [each for each, slab in zip(assigned, given, strict=True) if slab is prior]
        guess = scales.y_sd / columns.sds[_columns_of(members)].mean()
        variable, label = scales.predictor.shared("prior_slab"), None if len(priors) == 1 else label_of(members)
        learned[prior] = Hyperparameter.of(variable, moved(prior, scales.moments.device), guess, label)
    return [learned[slab] if isinstance(slab, Distribution) else None for slab in given]


def default_scale_prior(unit: Tensor) -> dist.Distribution:
    """For a scale that gives effects as large as the response's own sd when it is `unit`."""
    return _half_student_t(DEFAULT_WIDTH * unit)


def _half_student_t(scale: Tensor) -> dist.Distribution:
    return HalfStudentT(dist.StudentT(scale.new_tensor(SCALE_DF), 0.0, scale))


def _scale_prior(members: Sequence[Assignment], columns: Columns) -> tuple[dist.Distribution, Tensor]:
    """And a guess: mostly, the value at which its columns together have an effect of one sd of y."""
    scales, at, first = columns.scales, _columns_of(members), members[0].prior
    if isinstance(first.scale, Distribution):
        guess = scales.y_sd / columns.sds[at].norm()
        if isinstance(first, Horseshoe):
            guess = _sparse_scale(first, len(at), scales) / columns.sds[at].mean()
        return moved(first.scale, scales.moments.device), guess
    if members[0].is_smooth:
        return default_scale_prior(scales.y_sd), scales.y_sd
    if isinstance(first, Horseshoe):
        scale = _sparse_scale(first, len(at), scales)
        return _half_student_t(scale / SCALE_MEDIAN), scale
    unit = scales.y_sd / len(at) ** 0.5  # together, what one column has under a fixed default
    return default_scale_prior(unit), scales.y_sd / (columns.sds / columns.spreads)[at].norm()


def _sparse_scale(prior: Horseshoe, count: int, scales: DataScales) -> Tensor:
    """At which the expected number of standardised columns escape shrinkage (Piironen and Vehtari 2017, 3.12)."""
    expected = min(EXPECTED, count / 2) if prior.expected is None else prior.expected
    if expected >= count:
        raise ValueError(f"Horseshoe's expected is {expected:g}, but must be less than its {count:,} columns.")
    return expected / (count - expected) * scales.y_sd / scales.moments.count**0.5


def _columns_of(members: Sequence[Assignment]) -> list[int]:
    return [column for each in members for column in each.columns]
