import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def linear(rng):
    """200 rows of three correlated, uncentred columns."""
    X = rng.standard_normal((200, 3)) @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 0.3]] + [5, -2, 0]
    return X, 1 + X @ [1.0, -0.5, 0.0] + rng.standard_normal(200)
