"""However the rows are held, they have the same Gram matrix and the same likelihood."""

import numpy as np
import pytest
import torch
from engine import Problem, assert_equal_up_to_a_constant, formed, rows_and_moments
from scipy import sparse, stats

from pyro_regression.data import designs, rows
from pyro_regression.data.designs import DenseDesign, HeldDesign, ReducedDesign, SparseDesign, choose_design
from pyro_regression.inference.density import likelihood
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.linalg.factors import JointFactor

DESIGNS = {
    "pseudo-rows": lambda rows, moments: ReducedDesign.of_pseudo_rows(moments),
    "wide rows": ReducedDesign.of_wide_rows,
    "sparse": SparseDesign.of,
    "dense": DenseDesign.of,
    "held": lambda rows, moments: DenseDesign.of(rows, moments).held(),
}
each_design = pytest.mark.parametrize("kind", DESIGNS)


def simulated(rng, count=90, columns=12):
    """The first column is far from zero, and the others are mostly zero but for one full row."""
    X = rng.standard_normal((count, columns)) * (rng.random((count, columns)) < 0.25)
    X[0], X[:, 0] = 1, 20 + rng.standard_normal(count)
    y = X[:, :3].sum(1) + rng.standard_normal(count)
    return {"X": X, "y": y, "weights": rng.uniform(0.5, 2, count), "offset": rng.normal(0, 0.3, count)}


@pytest.fixture(params=["well-conditioned", "collinear"])
def data(request, rng, monkeypatch):
    for module in (designs, rows):
        monkeypatch.setattr(module, "block_rows", lambda *_: 40)
    data = simulated(rng)
    if request.param == "collinear":
        data["X"][:, 1] = data["X"][:, 2] + 1e-4 * data["X"][:, 1]
    is_preconditioned = DenseDesign.of(*rows_and_moments(**data)).preconditioner is not None
    assert is_preconditioned == (request.param == "collinear")
    return data


def read(kind, data):
    return rows_and_moments(**data | {"X": sparse.csr_array(data["X"])} if kind == "sparse" else data)


def log_joint_by(kind, problem, monkeypatch):
    monkeypatch.setattr(likelihood, "choose_design", lambda rows, moments, _: DESIGNS[kind](rows, moments))
    return LogJoint.of(problem.model, *read(kind, problem.data))


@each_design
def test_gram_matrix_is_that_of_the_rows(kind, data):
    design = DESIGNS[kind](*read(kind, data))
    centred = np.column_stack([np.ones(len(data["y"])), data["X"] - design.centre.numpy()])
    expected = centred.T * data["weights"] @ centred
    np.testing.assert_allclose(design.reconstruction.T @ design.gram @ design.reconstruction, expected, atol=1e-8)

    summed, count = torch.zeros_like(design.gram), 0
    for block in design.blocks(1):
        block.X.add_gram(summed, block.weights)
        count += len(block.y)
    np.testing.assert_allclose((summed + summed.T) / 2, design.gram, atol=1e-8)
    assert count == len(design)


@each_design
def test_log_likelihood_is_that_of_the_rows(kind, data, rng, monkeypatch):
    problem = Problem.of(data)
    log_joint, points = log_joint_by(kind, problem, monkeypatch), problem.points(rng, 5)
    sites = {name: site.reshape(5, -1) for name, site in problem.model.layout.sites(points).items()}
    eta = sites["intercept"].numpy() + sites["coef"].numpy() @ data["X"].T + data["offset"]
    expected = stats.norm(eta, sites["sigma"]).logpdf(data["y"]) @ data["weights"]
    found = log_joint.likelihood.log_prob(points[:, : log_joint.size], sites)
    assert_equal_up_to_a_constant(found, torch.from_numpy(expected))


@each_design
def test_gradient_is_that_of_the_pyro_model(kind, data, rng, monkeypatch):
    problem = Problem.of(data)
    log_joint, points = log_joint_by(kind, problem, monkeypatch), problem.points(rng, 5).requires_grad_()
    found = log_joint.log_prob(points[:, : log_joint.size], points[:, log_joint.size :])
    expected = problem.pyro_log_prob(points) + problem.theta_log_jacobian(points)
    np.testing.assert_allclose(*(torch.autograd.grad(each.sum(), points)[0] for each in (found, expected)), atol=1e-8)


@pytest.mark.parametrize("kind", [kind for kind in DESIGNS if kind != "dense"])
def test_expansion_under_a_guide_is_that_of_dense_rows(kind, data, rng, monkeypatch):
    problem = Problem.of(data)
    (loc,) = problem.points(rng, 1)
    factor = JointFactor.diagonal(torch.full_like(loc, 0.1), problem.model.layout.size)
    found, expected = (log_joint_by(each, problem, monkeypatch).expand(loc, factor)[0] for each in (kind, "dense"))
    np.testing.assert_allclose(found.value, expected.value, rtol=1e-10)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-8)
    np.testing.assert_allclose(formed(found.hessian), formed(expected.hessian), atol=1e-8)


def test_choice_of_design(rng, monkeypatch):
    def chosen(kind, count, least_squares=False):
        design = choose_design(*read(kind, simulated(rng, count)), least_squares)
        return type(design), len(design)

    assert chosen("dense", 90, least_squares=True) == (ReducedDesign, 14)
    assert chosen("dense", 9) == chosen("sparse", 9) == (ReducedDesign, 9)
    assert chosen("sparse", 90) == (designs.HeldSparseDesign, 90)
    assert chosen("dense", 90) == (HeldDesign, 90)
    monkeypatch.setattr(designs, "HELD_NUMBERS", 1000)
    assert chosen("dense", 90) == (DenseDesign, 90)
