"""Generated problems. This file needs only NumPy and SciPy, so every tool's environment can import it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

PRIOR_SD = 2.5  # of each standardised coefficient; the intercept is flat, and every other parameter Exponential(1)
STUDENT_DF = 4


class Problem(NamedTuple):
    family: str
    rows: int
    columns: int
    design: str = "correlated"  # or "scaled", which is correlated too, or "dummies"
    intercept: float = 0.0

    def __str__(self):
        kind = "rare events" if self.intercept < -3 else self.design
        return f"{self.family} {self.rows:,}x{self.columns:,} {kind}"

    def data(self):
        rng = np.random.default_rng([self.rows, self.columns])
        if self.design == "dummies":
            X = np.eye(self.columns + 1)[rng.permutation(self.rows) % (self.columns + 1), 1:]
            coef = rng.normal(0, 0.4, self.columns)
        else:
            X = rng.standard_normal((self.rows, self.columns))
            for column in range(1, self.columns):  # neighbours correlate at 0.7
                X[:, column] = 0.7 * X[:, column - 1] + 0.51**0.5 * X[:, column]
            coef, active = np.zeros(self.columns), min(self.columns, 50)
            coef[rng.choice(self.columns, active, replace=False)] = rng.normal(0, active**-0.5, active)
        eta = self.intercept + X @ coef
        if self.design == "scaled":
            X = (X + 5) * np.geomspace(1e-3, 1e5, self.columns)
        y = {
            "gaussian": lambda: rng.normal(eta),
            "student_t": lambda: eta + rng.standard_t(STUDENT_DF, self.rows),
            "bernoulli": lambda: rng.binomial(1, expit(eta)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "negative_binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        }[self.family]()
        return X, y.astype(float)


POSTERIORS = [
    Problem("gaussian", 50, 3),
    Problem("gaussian", 500, 30, "scaled"),
    Problem("gaussian", 20_000, 200),
    Problem("student_t", 300, 5),
    Problem("bernoulli", 500, 30, "scaled"),
    Problem("bernoulli", 10_000, 10, intercept=-6.0),
    Problem("poisson", 3000, 60, "dummies"),
    Problem("negative_binomial", 1000, 8),
]

# Each with its penalty: "none", "lasso" at a twentieth of the largest useful alpha, or a cross-validated "path".
POINTS = [
    (Problem("gaussian", 500, 30, "scaled"), "none"),
    (Problem("gaussian", 20_000, 200), "none"),
    (Problem("gaussian", 1_000_000, 50), "none"),
    (Problem("bernoulli", 500, 30), "none"),
    (Problem("bernoulli", 20_000, 200), "none"),
    (Problem("bernoulli", 1_000_000, 50), "none"),
    (Problem("poisson", 100_000, 100, "dummies"), "none"),
    (Problem("gaussian", 5000, 1000), "lasso"),
    (Problem("bernoulli", 20_000, 200), "lasso"),
    (Problem("gaussian", 100_000, 200), "path"),
    (Problem("gaussian", 5000, 1000), "path"),
    (Problem("gaussian", 200, 5000), "path"),
]
