"""Small problems for the engine's own types, and dense answers to hold them against."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from helpers import simulate

import pyro_regression as pr
from pyro_regression.data import Moments, read_rows
from pyro_regression.data.tables import as_table
from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.optimum import find_optimum

CPU = torch.device("cpu")


def sharing_a_scale(kind, columns):
    return dict.fromkeys((f"x{column}" for column in columns), kind(0.1, dist.HalfNormal(1.0)))


SCALES = sharing_a_scale(pr.Normal, [0, 3]) | {"x1": pr.Normal(scale="learn"), "x4": pr.Normal(scale="learn")}
MIXED = sharing_a_scale(pr.Laplace, [0, 3]) | {"x1": pr.Normal(scale="learn"), "x2": pr.Flat()}
WIDE_SCALES = sharing_a_scale(pr.Normal, range(0, 36, 2)) | sharing_a_scale(pr.Normal, range(1, 36, 2))
WIDE_MIXED = sharing_a_scale(pr.Normal, range(18)) | sharing_a_scale(pr.Laplace, range(18, 36))
TALL, WIDE = (40, 5), (6, 38)

SMOOTH_MODELS = {  # family, shape, options
    "no theta": ("poisson", TALL, {}),
    "no scale": ("gaussian", TALL, {"intercept_prior": pr.Normal(1, 2)}),
    "no intercept": ("binomial", TALL, {"fit_intercept": False}),
    "any intercept": ("student_t", TALL, {"intercept_prior": dist.StudentT(4.0, 1.0, 2.0)}),
    "one scale": ("gaussian", TALL, {"prior": pr.Normal(scale="learn")}),
    "scales": ("gaussian", TALL, {"prior": SCALES}),
    "bounded intercept": ("gaussian", TALL, {"intercept_prior": dist.Uniform(-2.0, 3.0)}),
    "scales, bounded intercept": ("gamma", TALL, {"prior": SCALES, "intercept_prior": dist.HalfNormal(2.0)}),
    "wide": ("bernoulli", WIDE, {"prior": pr.Normal(0.1, 0.3), "intercept_prior": pr.Normal(1, 2)}),
    "wide, one scale": ("gaussian", WIDE, {"prior": pr.Normal(scale="learn")}),
    "wide, scales": ("gaussian", WIDE, {"prior": WIDE_SCALES}),
}
MODELS = SMOOTH_MODELS | {
    "laplace": ("bernoulli", TALL, {"prior": pr.Laplace(0.1, 0.5), "intercept_prior": pr.Laplace(0, 1)}),
    "mixed scales": ("gaussian", TALL, {"prior": MIXED, "intercept_prior": dist.Uniform(-2.0, 3.0)}),
    "wide laplace": ("gaussian", WIDE, {"prior": pr.Laplace(scale="learn")}),
    "wide, mixed scales": ("binomial", WIDE, {"prior": WIDE_MIXED}),
}


class Problem(NamedTuple):
    model: object
    data: dict

    @classmethod
    def named(cls, name):
        return cls.simulated(*MODELS[name])

    @classmethod
    def simulated(cls, family, shape, options):
        rng = np.random.default_rng(0)
        X, y, per_row = simulate(family, rng, *shape)
        per_row |= {"offset": rng.normal(0, 0.1, len(y)), "weights": rng.uniform(0.5, 1, len(y))}
        return cls.of({"X": X, "y": y} | per_row, family=family, **options)

    @classmethod
    def of(cls, data, **options):
        return cls(pr.make_model(**data, **options), data)

    def log_joint(self):
        return LogJoint.of(self.model, *rows_and_moments(**self.data))

    def optimum(self):
        """The log joint, and the full-rank guide that is best for it."""
        found = find_optimum(self.log_joint(), MultivariateNormal, Budget())
        assert found.converged
        return found.log_joint, found.estimate

    def points(self, rng, count):
        origin = self.model.layout.origin
        return origin + 0.2 * normal(rng, count, len(origin))

    def pyro_log_prob(self, points):
        """The Pyro model's density of the sites at each point (point, b and θ), in the user's units."""
        sites = {name: site.reshape(len(points), -1) for name, site in self.model.layout.sites(points).items()}
        with pyro.poutine.trace() as tracer, pyro.condition(data=sites), pyro.plate("point", len(points), dim=-2):
            self.model(**self.data)
        trace = pyro.poutine.util.prune_subsample_sites(tracer.trace)
        trace.compute_log_prob()
        return sum(node["log_prob"].sum(-1) for node in trace.nodes.values())

    def theta_log_jacobian(self, points):
        """By autograd. Each hyperparameter is a function of its own entry alone."""
        layout, points = self.model.layout, points if points.requires_grad else points.clone().requires_grad_()
        sites, total = layout.sites(points), points.new_zeros(len(points))
        for at, name in enumerate(layout.hyperparameters.names, layout.size):
            total = total + torch.autograd.grad(sites[name].sum(), points, create_graph=True)[0][:, at].log()
        return total


@cache
def optimum_of(name):
    return Problem.named(name).optimum()


def rows_and_moments(X, y, **per_row):
    rows = read_rows(as_table(X), y, **per_row)
    return rows, Moments.of(rows, CPU)


def normal(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape))


def formed(hessian):
    """The whole matrix [[P, C], [Cᵀ, G]]."""
    linear = hessian.basis.T @ hessian.core @ hessian.basis + hessian.diagonal.diag()
    return torch.cat([torch.cat([linear, hessian.cross], 1), torch.cat([hessian.cross.T, hessian.hyper], 1)])


def assert_equal_up_to_a_constant(found, expected, atol=1e-8):
    difference = (found - expected).detach()
    assert difference.isfinite().all()
    np.testing.assert_allclose(difference, difference[0].item(), rtol=0, atol=atol)
