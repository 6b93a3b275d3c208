"""Fit a Parquet file that need not fit in memory: each pass streams it through pyarrow."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import pyro_regression as pr


class ParquetBlocks:
    """A source of (X, y) blocks. Each call of __iter__ starts over."""

    def __init__(self, path, response):
        self.path, self.response = path, response

    def __iter__(self):
        with pq.ParquetFile(self.path) as file:
            for batch in file.iter_batches(batch_size=100_000):
                frame = batch.to_pandas()
                yield frame.drop(columns=self.response), frame[self.response]


rng = np.random.default_rng(0)
X = pd.DataFrame(rng.standard_normal((500_000, 4)), columns=["age", "income", "tenure", "visits"])
clicked = rng.logistic(X @ [0.5, -0.3, 0.0, 0.1]) > 1

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "clicks.parquet"
    X.assign(clicked=clicked).to_parquet(path)
    fit = pr.fit(ParquetBlocks(path, "clicked"), family="bernoulli", seed=0)

table = pd.DataFrame({"streamed": fit.coef, "in memory": pr.fit(X, clicked, family="bernoulli", seed=0).coef})
print(fit, table, sep="\n\n")
fit.plot_coef()
plt.savefig("stream_parquet.png", dpi=150)
