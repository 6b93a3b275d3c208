"""Time this checkout beside an earlier commit, in one run: python benchmarks/against_release.py f0415dd

Each side has a process of its own. They take turns, case by case and seed by seed, so that both meet the same load.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from problems import Problem

ROOT = Path(__file__).resolve().parent.parent

# Each is a problem, and a function of the library that gives the call's options.
CASES = {
    "small: linear": (Problem("gaussian", 500, 10), lambda pr: {}),
    "small: MAP": (Problem("bernoulli", 500, 30), lambda pr: {"guide": "delta"}),
    "small: LASSO": (Problem("gaussian", 500, 30), lambda pr: {"guide": "delta", "prior": pr.Laplace(scale=0.02)}),
    "small: counts": (Problem("negative_binomial", 3000, 8), lambda pr: {}),
    "corrected: linear": (Problem("gaussian", 30, 3), lambda pr: {}),
    "corrected: Student-t": (Problem("student_t", 100, 5), lambda pr: {}),
    "corrected: logistic": (Problem("bernoulli", 200, 20, "scaled"), lambda pr: {}),
    "corrected: rare events": (Problem("bernoulli", 10_000, 10, intercept=-6.0), lambda pr: {}),
    "corrected: Laplace": (Problem("gaussian", 200, 12), lambda pr: {"prior": pr.Laplace(scale="learn")}),
    "corrected: learned": (Problem("bernoulli", 300, 30), lambda pr: {"prior": pr.Normal(scale="learn")}),
    "tall: linear": (Problem("gaussian", 1_000_000, 50), lambda pr: {}),
    "tall: logistic": (Problem("bernoulli", 1_000_000, 50), lambda pr: {}),
    "tall: 200 columns": (Problem("bernoulli", 20_000, 200), lambda pr: {}),
    "tall: dummies": (Problem("poisson", 100_000, 100, "dummies"), lambda pr: {}),
    "wide: linear": (Problem("gaussian", 60, 2000), lambda pr: {}),
    "wide: logistic": (Problem("bernoulli", 50, 500), lambda pr: {}),
    "wide: Ridge": (Problem("gaussian", 100, 5000), lambda pr: {"guide": "delta", "prior": pr.Normal(scale=0.1)}),
    "path: tall": (Problem("gaussian", 100_000, 200), lambda pr: {}),
    "path: wide": (Problem("gaussian", 100, 2000), lambda pr: {}),
    "path: logistic": (Problem("bernoulli", 1000, 20), lambda pr: {"alphas": 20}),
}


def serve(folder):
    """Answer each line, a case and a seed, with the seconds that the library in `folder` takes."""
    sys.path.insert(0, folder)
    import pyro_regression as pr

    assert Path(pr.__file__).is_relative_to(folder)
    warnings.simplefilter("ignore")
    data = {}
    for line in sys.stdin:
        name, seed = line.rsplit(maxsplit=1)
        problem, options = CASES[name]
        data = {name: data.get(name) or problem.data()}
        call, seeding = (pr.fit_path, {}) if name.startswith("path") else (pr.fit, {"seed": int(seed)})
        start = time.perf_counter()
        call(*data[name], family=problem.family, progress=False, **seeding, **options(pr))
        print(time.perf_counter() - start, flush=True)


def seconds(worker, name, seed):
    print(name, seed, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare(commit, names, seeds):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, __file__, commit, "--serve"]
        with subprocess.Popen([*command, folder], **pipes) as old, subprocess.Popen([*command, ROOT], **pipes) as new:
            medians = {}
            for name in names:
                times = [[seconds(worker, name, seed) for worker in (old, new)] for seed in range(seeds + 1)]
                medians[name] = np.median(times[1:], axis=0)  # the first call pays for imports
                print(name, medians[name].round(4), file=sys.stderr, flush=True)
    table = pd.DataFrame(medians, [f"{commit} s", "now s"]).T
    return table.assign(ratio=table.iloc[:, 1] / table.iloc[:, 0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    else:
        table = compare(arguments.commit, [name for name in CASES if arguments.only in name], arguments.seeds)
        print(table.round(4).to_string())
        print(f"Geometric mean {np.exp(np.log(table.ratio).mean()):.2f}, worst {table.ratio.max():.2f}")
