"""Each rank passes its own rows, and all get the same fit.

torchrun --standalone --nproc-per-node=2 examples/distributed.py
"""

import os

import numpy as np

import pyro_regression as pr

rank, truth = int(os.environ.get("RANK", 0)), np.array([0.5, -0.3, 0.0])
rng = np.random.default_rng(rank)
X = rng.standard_normal((100_000 * (rank + 1), 3))  # shares may be uneven, or empty
y = rng.poisson(np.exp(X @ truth))

fit = pr.fit(X, y, family="poisson", distributed=True)
if rank == 0:
    print(f"{fit}\n\nThe true coefficients are {truth}.")
