"""The mean of one summand of the log density, and of its derivatives, under a Normal guide.

A summand f(v, θ) = Σᵢ fᵢ(vᵢ, θ) sees b only through short vectors vᵢ that are linear in it, such as each row's
linear predictors, and sees only a few entries of θ. Write those as their mean plus a factor times noise ξ. Then

    vᵢ | ξ ~ Normal(meanᵢ + loadingᵢ · ξ, covarianceᵢ)

so E f is a small grid over ξ around an expectation for each i. No grid ever spans all of θ. Autograd gives the
derivatives, and the second in vᵢ comes from Price's theorem, E fᵢ″ = 2 ∂ E fᵢ / ∂ covarianceᵢ, which holds across
the kink of a Laplace prior (Opper and Archambeau 2009).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.linalg import stacks
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.quadrature import cubature, product_quadrature, quadrature_order

MOST_NODES, MOST_NODES_IN_ONE = 28, 9  # of a grid, and of one over a single entry. They multiply the cost of a pass
THETA_FEATURE = 0.5  # θ is mostly log sds, so a density has terms in exp(2θ), which change over about this distance
LEAST_VARIANCE = 1e-200  # whose square root still has a finite derivative

# (v (node, entry, i), its covariances' lower triangles or None at a point, θ (node, entry)) → the mean at each node
Summand = Callable[[Tensor, Tensor | None, Tensor], Tensor]


class Grid(NamedTuple):
    """A quadrature rule over some entries of θ, and how b varies with them."""

    selection: Tensor  # (entry, θ): the rows of the identity that pick those entries
    theta: Tensor  # (node, entry)
    noise: Tensor  # ξ (node, ξ)
    weights: Tensor  # (node)
    loading: Tensor  # (b, ξ)
    residual: Tensor  # (b, rest): a factor of what the other entries of θ add to b's covariance

    @classmethod
    def over(cls, positions: Sequence[int], loc: Tensor, size: int, factor: JointFactor | None) -> Self:
        """For the guide with this mean and factor, whose first `size` entries are b. A point has a single node."""
        selection = eye(len(loc) - size, loc)[list(positions)]
        mean = selection @ loc[size:]
        if factor is None:
            nothing = loc.new_zeros(size, 0)
            return cls(selection, mean[None], *product_quadrature((), loc.device), nothing, nothing)

        count = len(positions)
        own, loading = selection @ factor.hyper, factor.loading
        if 0 < count < len(factor.hyper):  # turn the noise so that only its first entries reach these
            rotation, triangle = torch.linalg.qr(own.T, mode="complete")
            own, loading = triangle.T, loading @ rotation
        own = own[:, :count]
        orders = [quadrature_order(sd / THETA_FEATURE) if sd else 1 for sd in own.norm(dim=0).tolist()]
        noise, weights = cubature(tuple(orders), MOST_NODES_IN_ONE if count == 1 else MOST_NODES, loc.device)
        return cls(selection, torch.addmm(mean, noise, own.T), noise, weights, loading[:, :count], loading[:, count:])


class Derivatives(NamedTuple):
    """Means under the guide. Each Hessian block is of the negated summand."""

    value: Tensor
    gradient: Tensor  # (entry of v, i)
    hessian: Tensor  # (entry of v, entry of v, i), since the vᵢ are independent. A sum over blocks makes it (u, u)
    theta_gradient: Tensor  # (entry of θ)
    cross_hessian: Tensor  # (entry of v, i, entry of θ)
    theta_hessian: Tensor


def differentiate(
    summand: Summand, mean: Tensor, covariance: Tensor | None, loading: Tensor, grid: Grid
) -> Derivatives:
    """`mean` is (entry of v, i) and `loading` (ξ, entry of v, i). A `covariance` of None means a point."""
    values = (
        torch.addmm(mean.flatten(), grid.noise, loading.flatten(1)).view(len(grid.noise), *mean.shape).requires_grad_()
    )
    theta = grid.theta.clone().requires_grad_()
    count = theta.shape[1]

    if covariance is None:
        value = grid.weights @ summand(values, None, theta)
        gradient, theta_gradient = gradients(value, [values, theta], again=True)
        hessian = -torch.stack([gradients(entry.sum(), [values])[0].sum(0) for entry in stacks.entries(gradient)])
    else:
        covariance = covariance.detach().requires_grad_()
        value = grid.weights @ summand(values, covariance, theta)
        gradient, theta_gradient, by_lower = gradients(value, [values, theta, covariance], again=count > 0)
        hessian = -(by_lower + by_lower.transpose(0, 1))

    cross_hessian = mean.new_empty(*mean.shape, count)
    theta_hessian = mean.new_empty(count, count)
    for entry in range(count):
        by_values, by_theta = gradients(theta_gradient[:, entry].sum(), [values, theta])
        cross_hessian[..., entry] = -by_values.sum(0)
        theta_hessian[entry] = -by_theta.sum(0)
    with torch.no_grad():
        return Derivatives(
            value.detach(), gradient.sum(0), hessian.detach(), theta_gradient.sum(0), cross_hessian, theta_hessian
        )


def gradients(output: Tensor, inputs: Sequence[Tensor], again: bool = False) -> Sequence[Tensor]:
    """Autograd's gradients, with zeros for the inputs that `output` does not depend on."""
    if not output.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(output, inputs, create_graph=again, retain_graph=True, materialize_grads=True)
