"""The step in b towards a MAP under Laplace priors, which has exact zeros.

    b₁ = argmax  gᵀ Δ − ½ Δᵀ P Δ − rate · Σⱼ weightⱼ · |xⱼ − centreⱼ|,      Δ = b₁ − b

The smooth part is replaced by its quadratic and the L1 terms are kept as they are: a proximal Newton step (Lee, Sun and
Saunders 2014). x is b₁ sheared so that each L1 term lies along one entry.
"""

from torch import Tensor

from pyro_regression.inference.density.log_prior import L1Terms
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.linalg.lasso import Lasso
from pyro_regression.linalg.quadratic import RootedQuadratic


class ProximalSolver:
    def __init__(self, hessian: Hessian, b: Tensor, terms: L1Terms, rate: float) -> None:
        self.hessian = hessian
        self.terms = terms
        self.penalty = (rate * terms.weights).cpu()
        self.start = (self._to_x(b) - terms.centres).cpu()
        self.quadratic = RootedQuadratic(self._by_x(hessian.root).cpu(), hessian.diagonal.cpu())

    def best_b(self, gradient: Tensor) -> Tensor:
        self.lasso = Lasso(self.quadratic, self._by_x(gradient).cpu(), self.start, self.penalty == 0)
        return self._to_b(self.lasso.solve(self.penalty).to(gradient.device) + self.terms.centres)

    def theta_factor(self) -> Tensor:
        """Only the entries that the last solve left away from their centres can follow θ."""
        regression = self.lasso.solve_active(self._by_x(self.hessian.cross.T).T.cpu())
        return self.hessian.hyper_factor(self._to_b(regression.to(self.hessian.cross.device)))

    def _to_x(self, b: Tensor) -> Tensor:
        return b + self.terms.sheared.T @ (self.terms.shear @ b)

    def _to_b(self, x: Tensor) -> Tensor:
        return x - self.terms.sheared.T @ (self.terms.shear @ x)

    def _by_x(self, rows: Tensor) -> Tensor:
        """Rewrite rows that multiply b, such as a gradient, so that they multiply x."""
        return rows - rows @ self.terms.sheared.T @ self.terms.shear
