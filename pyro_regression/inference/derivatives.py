"""Expected derivatives of a sum of terms that each see one linear predictor and the hyperparameters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.numerics import normal_quadrature, quadrature_order

# (predictors (nodes, terms), their variances (terms) or None, θ (nodes, k)) → the sum at each node
Terms = Callable[[Tensor, Tensor | None, Tensor], Tensor]


class Grid(NamedTuple):
    """A quadrature rule over θ."""

    noise: Tensor  # the nodes, as standard Normal values
    theta: Tensor
    weights: Tensor

    @classmethod
    def over(cls, loc: Tensor, root: Tensor | None) -> Self:
        """The product rule for Normal(loc, root · rootᵀ), or the single node `loc`."""
        noise, weights = loc.new_zeros(1, 0), loc.new_ones(1)
        if root is None:
            return cls(noise, loc[None], weights)
        most = {1: 9, 2: 5}.get(len(loc), 3)
        for sd in root.norm(dim=0).tolist():
            nodes, masses = normal_quadrature(min(quadrature_order(2 * sd), most) if sd else 1, loc.device)
            noise = torch.column_stack([noise.repeat_interleave(len(nodes), 0), nodes.repeat(len(noise))])
            weights = torch.outer(weights, masses).flatten()
        return cls(noise, loc + noise @ root.T, weights)


class Derivatives(NamedTuple):
    """Curvatures are negated second derivatives."""

    value: Tensor
    slope: Tensor  # (terms)
    curvature: Tensor  # (terms)
    hyper_slope: Tensor  # (k)
    cross: Tensor  # (terms, k)
    corner: Tensor  # (k, k)


def gradients(output: Tensor, inputs: Sequence[Tensor], again: bool = False) -> Sequence[Tensor]:
    """Autograd's gradients, with zeros for the inputs that `output` does not depend on."""
    if not output.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(output, inputs, create_graph=again, retain_graph=True, materialize_grads=True)


def differentiate(terms: Terms, mean: Tensor, variance: Tensor | None, loading: Tensor, grid: Grid) -> Derivatives:
    """Differentiate `terms` under a joint Normal.

    Given θ's noise ε, each predictor is Normal(mean + loading · ε, variance). None means a point.
    """
    predictors = torch.addmm(mean, grid.noise, loading.T).requires_grad_()
    theta = grid.theta.clone().requires_grad_()
    count = theta.shape[1]
    if variance is None:
        value = grid.weights @ terms(predictors, None, theta)
        slope, hyper_slope = gradients(value, [predictors, theta], again=True)
        curvature = -gradients(slope.sum(), [predictors])[0].sum(0)
    else:
        variance = variance.clamp(min=1e-200).requires_grad_()
        value = grid.weights @ terms(predictors, variance, theta)
        slope, hyper_slope, by_variance = gradients(value, [predictors, theta, variance], again=count > 0)
        curvature = -2 * by_variance  # Price's theorem, which holds across a kink too

    cross, corner = mean.new_empty(len(mean), count), mean.new_empty(count, count)
    for j in range(count):
        by_predictor, by_theta = gradients(hyper_slope[:, j].sum(), [predictors, theta])
        cross[:, j], corner[j] = -by_predictor.sum(0), -by_theta.sum(0)
    return Derivatives(*(x.detach() for x in (value, slope.sum(0), curvature, hyper_slope.sum(0), cross, corner)))
