"""The model's priors, as functions of the intercept, the coefficients and the hyperparameters."""

import torch
from torch import Tensor

from pyro_regression.model import Model
from pyro_regression.model.site_priors import LocationScale

Sites = dict[str, Tensor]


class LogPrior:
    """The priors' predictors are the intercept, if b holds one, and then the coefficients, in the user's units."""

    def __init__(self, model: Model, least_residual: float) -> None:
        """`least_residual` is added to the residuals' norm, to keep the noise above zero in a perfect fit."""
        self.model, self.coordinates, self.least_residual = model, model.coordinates, least_residual
        self.first = int(model.coordinates.has_intercept)
        self.coef = model.coef_prior.distribution()
        self.intercept = None if model.intercept_prior is None else model.intercept_prior.distribution()

    def at(self, intercept: Tensor, coef: Tensor, sites: Sites) -> Tensor:
        """At a batch of points. `intercept` is a column, or has none."""
        stretch = _stretch(sites)
        prior = self.coef if stretch is None else self.model.coef_prior.distribution(stretch)
        return prior.log_prob(coef).sum(-1, dtype=coef.dtype) + self.without_coef(intercept, sites)

    def without_coef(self, intercept: Tensor, sites: Sites) -> Tensor | float:
        total = self._of_hyperparameters(sites)
        return total if self.intercept is None else self.intercept.log_prob(intercept.squeeze(1)) + total

    def terms(self, predictors: Tensor, variance: Tensor | None, theta: Tensor) -> Tensor:
        """In the form that `differentiate` takes. Under a Normal it is the density of (b, θ), with its Jacobian."""
        model, first, sites = self.model, self.first, self.coordinates.hyperparameters(theta)
        if variance is None:
            # An L1 term counts in the value but not in the derivatives: the step treats it exactly.
            predictors = torch.where(self.penalty(theta[0].detach())[0] > 0, predictors.detach(), predictors)
            return self.at(predictors[:, :first], predictors[:, first:], sites)
        total = model.coef_prior.expected_log_prob(predictors[:, first:], variance[first:], _stretch(sites)).sum(-1)
        if model.intercept_prior is not None:
            total = total + model.intercept_prior.expected_log_prob(predictors[:, 0], variance[0])
        return total + self._of_hyperparameters(sites) + self.coordinates.log_jacobian(theta, sites)

    def penalty(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The L1 penalty on each predictor and where its corner lies, in the units of b."""
        coef, intercept, unit = self.model.coef_prior, self.model.intercept_prior, self.coordinates.unit
        weights = self.padded(coef.kinks(self.coordinates.hyperparameters(theta).get("prior_scale")))
        corners = self.padded(coef.loc)
        if isinstance(intercept, LocationScale):
            weights[0], corners[0] = intercept.kinks(), intercept.loc - self.coordinates.level
        return weights * unit, corners / unit

    def precision(self, theta: Tensor) -> Tensor:
        """One over the prior variance of each entry of b, with zero for the intercept."""
        precisions = self.model.coef_prior.precisions(self.coordinates.hyperparameters(theta).get("prior_scale"))
        return self.padded(precisions) * self.coordinates.unit**2

    def padded(self, per_coef: Tensor) -> Tensor:
        """With a zero for the intercept."""
        return torch.nn.functional.pad(per_coef, (self.first, 0))

    def _of_hyperparameters(self, sites: Sites) -> Tensor | float:
        model = self.model
        terms = [hyperprior.log_prob(sites[name]) for name, hyperprior in model.hyperpriors.items()]
        if self.least_residual:
            terms.append(-(self.least_residual**2) / 2 * model.family.information(**model.parameters(sites)))
        return sum(terms[1:], terms[0]) if terms else 0.0


def _stretch(sites: Sites) -> Tensor | None:
    return sites["prior_scale"][:, None] if "prior_scale" in sites else None
