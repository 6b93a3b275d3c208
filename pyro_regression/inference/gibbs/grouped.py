"""The rest of the log joint, for a model with group effects.

The effects are a function of b, θ and standard noise: that of the working model's Normal, as in `collapsed/target`.
For Gaussian rows nothing depends on that noise, so it is drawn afterwards. Where b is wider than the rows, the design's
dense columns are one for each row, and `basis` takes b to those.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyro_regression.guides.effects import EffectsGram, given_vector
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import Quadratics, WorkingModel
from pyro_regression.inference.gibbs.surrogate import Curvature
from pyro_regression.linalg.dense import eye
from pyro_regression.model import Sites
from pyro_regression.randomness import randn
from pyro_regression.tensors import total


@dataclass(frozen=True, eq=False)
class GroupedRows:
    whole: Problem  # without the priors on entries
    problem: Problem  # the same, with those dense columns
    basis: Tensor  # (dense column, b)
    rows: Quadratics
    gram: EffectsGram  # of those

    @classmethod
    def of(cls, whole: Problem, rows: Quadratics) -> Self:
        """`rows` are the first quadratics."""
        dense, size = whole.design.dense, whole.size
        if dense[0].numel() >= size:
            problem, basis = whole, eye(size, dense)
        else:
            basis = dense[:size].flatten(1).T
            problem = whole.with_dense(torch.cat([eye(len(basis), dense).view(-1, *dense.shape[1:]), dense[size:]]))
        return cls(whole, problem, basis, rows, WorkingModel.of(problem, rows, priors=()).gram)

    @property
    def effects_size(self) -> int:
        return 0 if self.problem.model.family.least_squares else self.problem.design.structure.size

    @property
    def cost(self) -> float:
        return self.problem.cost

    @property
    def numbers(self) -> int:
        return self.problem.size + self.problem.design.structure.numbers

    def log_prob(self, b: Tensor, theta: Tensor, effects: Tensor) -> Tensor:
        problem, model = self.problem, self.problem.model
        sites = problem.sites(theta)
        given = self._given_vector(b, sites)
        conditional = self.gram.given(model, sites, len(theta))
        as_columns = {name: site[:, None] for name, site in sites.items()}
        summands = [conditional.log_shrinkage, *problem.prior.log_probs(b, theta[:, None], as_columns)]
        if model.family.least_squares:
            squares = torch.linalg.vecdot(given, (given[:, None] @ conditional.remainder)[:, 0])
            return total([*summands, problem.count * conditional.information.log() / 2, -squares / 2])
        by_term = conditional.effects(effects, given)
        summands += problem.effects_log_probs(by_term, sites)
        return total([*summands, problem.row_log_probs(problem.design.times(given[:, :-1], by_term), sites).sum(1)])

    def about(self, b: Tensor, theta: Tensor, effects: Tensor) -> tuple[Self, Curvature]:
        fitted = self if self.problem.model.family.least_squares else self._with_tangents(b, theta, effects)
        return fitted, fitted._curvature(b.mean(0, keepdim=True), theta.mean(0, keepdim=True))

    def sites(self, b: Tensor, theta: Tensor, effects: Tensor, generator: torch.Generator) -> Sites:
        if not self.effects_size:
            effects = randn(len(b), self.problem.design.structure.size, generator=generator)
        return self.problem.all_sites(b, theta, self._effects(b, theta, effects))

    def _with_tangents(self, b: Tensor, theta: Tensor, effects: Tensor) -> Self:
        """With the rows' quadratics from their mean derivatives at these points."""
        problem = self.problem
        sites = problem.sites(theta)
        e = problem.design.times(self._given_vector(b, sites)[:, :-1], self._effects(b, theta, effects))
        information = b.new_ones(len(b)) * problem.model.information(sites)
        rows = Quadratics.mean_tangent(lambda e: problem.row_log_probs(e, sites) / information[:, None], e)
        return replace(self, rows=rows, gram=WorkingModel.of(problem, rows, priors=()).gram)

    def _curvature(self, b: Tensor, theta: Tensor) -> Curvature:
        """At one point, with the effects integrated out."""
        size = len(self.basis)
        sites = self.problem.sites(theta)
        (matrix,) = self.gram.given(self.problem.model, sites, 1).remainder
        hessian = matrix[:size, :size]
        shifts = torch.linalg.pinv(hessian, hermitian=True) @ matrix[:size, size:-1]
        (given,) = self._given_vector(b, sites)
        u = given[:size] + shifts @ given[size:-1]
        return Curvature(self.basis, shifts, u, -matrix[:size] @ given, hessian)

    def _given_vector(self, b: Tensor, sites: Sites) -> Tensor:
        return given_vector(self.problem.model, b @ self.basis.T, sites)

    def _effects(self, b: Tensor, theta: Tensor, noise: Tensor) -> list[Tensor]:
        sites = self.problem.sites(theta)
        return self.gram.given(self.problem.model, sites, len(theta)).effects(noise, self._given_vector(b, sites))
