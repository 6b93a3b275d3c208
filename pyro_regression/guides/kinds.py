"""Delta, mean-field and full-rank guides."""

from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.guides.base import Guide
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.factors import DenseFactor, Factor, JointFactor, LowRankFactor, is_low_rank
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model
from pyro_regression.model.regression import require_model

SPAN_START = 0.25  # a low-rank guide starts this much narrower within its span, or the span would have no gradient


class Delta(Guide):
    """A point: the maximum of the posterior density."""

    name = "delta"

    def __init__(self, model: Model) -> None:
        if model.layout.has_horseshoe:
            raise ValueError(
                "A horseshoe's density is infinite at zero, so its MAP is all zeros whatever the data say. For a "
                "sparse point estimate use the Laplace prior, pr.Laplace(), whose MAP is the LASSO; or guide='auto'."
            )
        super().__init__(model)

    def _initial_effects(self) -> list[Tensor]:
        return [term.centre.new_zeros(term.shape) for term in self.model.layout.groups]


class MeanField(Guide):
    """Independent Normals in the model's centred coordinates. Group effects still depend on them and on each other."""

    name = "normal"

    def factor(self) -> JointFactor:
        return JointFactor.diagonal(self.state["log_sd"].exp(), self.model.layout.size)

    @staticmethod
    def best_factor(hessian: Hessian) -> JointFactor:
        precisions = torch.cat([hessian.linear_diagonal(), hessian.hyper.diagonal().abs()])
        return JointFactor.diagonal(precisions.rsqrt(), len(hessian.diagonal))

    def _encode(self, factor: JointFactor) -> dict[str, Tensor]:
        return {"log_sd": factor.variances().log() / 2}


class MultivariateNormal(Guide):
    """One joint Normal. For wide data its covariance is a diagonal that is altered where the rows reach.

    Each row of the factor is held as a size, `log_scale`, times entries of order one, so that one learning rate suits
    them all. `triangle` is b's own part, within `span` if there is one, and `hyper_columns` is [K; L].
    """

    name = "multivariate_normal"

    def factor(self) -> JointFactor:
        size = self.model.layout.size
        scale = self.state["log_scale"].exp()
        triangle = _exp_diagonal(self.state["triangle"], 0)
        conditional: Factor
        if "span" in self.state:
            span, signs = torch.linalg.qr(self.state["span"])
            conditional = LowRankFactor(scale[:size], span * signs.diagonal().sign(), triangle)
        else:
            conditional = DenseFactor(scale[:size, None] * triangle)
        hyper_columns = scale[:, None] * _exp_diagonal(self.state["hyper_columns"], -size)
        return JointFactor(conditional, hyper_columns[:size], hyper_columns[size:])

    @staticmethod
    def best_factor(hessian: Hessian) -> JointFactor:
        return hessian.inverse

    def _initial_factor(self, sds: Tensor) -> JointFactor:
        size = self.model.layout.size
        rank = (self.model.row_count + 1) * len(self.model.layout.predictors)
        conditional: Factor
        if is_low_rank(size, rank):
            span = torch.eye(size, rank, dtype=sds.dtype, device=sds.device)
            conditional = LowRankFactor(sds[:size], span, SPAN_START * eye(rank, sds))
        else:
            conditional = DenseFactor(sds[:size].diag())
        return replace(super()._initial_factor(sds), conditional=conditional)

    def _encode(self, factor: JointFactor) -> dict[str, Tensor]:
        match factor.conditional:
            case DenseFactor(triangle):
                sizes = triangle.norm(dim=1)
                own = {"triangle": _log_diagonal(triangle / sizes[:, None], 0)}
            case LowRankFactor(sizes, span, triangle):  # on its principal axes, the span has a diagonal triangle
                axes, sds, _ = torch.linalg.svd(triangle)
                own = {"triangle": sds.log().diag(), "span": span @ axes}
        scale = torch.cat([sizes, factor.hyper.norm(dim=1)])
        hyper_columns = torch.cat([factor.loading, factor.hyper]) / scale[:, None]
        return own | {"log_scale": scale.log(), "hyper_columns": _log_diagonal(hyper_columns, -len(sizes))}


def _exp_diagonal(matrix: Tensor, offset: int) -> Tensor:
    return matrix.triu(offset).diagonal_scatter(matrix.diagonal(offset).exp(), offset)


def _log_diagonal(matrix: Tensor, offset: int) -> Tensor:
    return matrix.diagonal_scatter(matrix.diagonal(offset).log(), offset)


GUIDES: dict[str, type[Guide]] = {guide.name: guide for guide in (Delta, MeanField, MultivariateNormal)}


def make_guide(model: Model, kind: str = "multivariate_normal") -> Guide:
    """A fresh guide for `model`: "delta" (the MAP), "normal" (mean-field) or "multivariate_normal"."""
    require_model(model)
    if not isinstance(kind, str) or kind not in GUIDES:
        raise ValueError(f"There is no guide {kind!r}; choose from {listing(GUIDES)}.")
    return GUIDES[kind](model)
