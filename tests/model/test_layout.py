"""The map between the vector (b, θ) and the model's sites."""

import numpy as np
import pytest
import torch
from engine import MODELS, Problem

pytestmark = pytest.mark.parametrize("name", MODELS)


def test_point_undoes_sites(name, rng):
    problem = Problem.named(name)
    layout, points = problem.model.layout, problem.points(rng, 6)
    for batch in (points[0], points, points.unflatten(0, (2, 3))):
        sites = layout.sites(batch)
        assert set(sites) == set(problem.model.sites)
        np.testing.assert_allclose(layout.point(sites), batch, atol=1e-10)


def test_log_jacobian_is_autograds(name, rng):
    problem = Problem.named(name)
    layout = problem.model.layout
    for point in 3 * problem.points(rng, 2):
        jacobian = torch.autograd.functional.jacobian(lambda x: torch.hstack([*layout.sites(x).values()]), point)
        of_theta = layout.hyperparameters.log_jacobians(point[layout.size :], layout.sites(point))
        np.testing.assert_allclose(layout.log_volume() + sum(of_theta), jacobian.slogdet().logabsdet, atol=1e-10)


def test_design_takes_b_to_the_linear_predictor(name, rng):
    problem = Problem.named(name)
    layout, X, (point,) = problem.model.layout, torch.from_numpy(problem.data["X"]), problem.points(rng, 1)
    sites, b, centre = layout.sites(point), point[: layout.size], X[0]
    expected = X @ sites["coef"] + sites.get("intercept", 0)
    rest = layout.levels + sum(sites[shift.site] for shift in layout.shifts)
    (design,) = layout.design(torch.column_stack([torch.ones(len(X)), X - centre]), centre)
    np.testing.assert_allclose(design @ b + rest, expected)
    np.testing.assert_allclose(layout.row_at(layout.predictors[0], X[1]) @ b + rest, expected[1:2])
