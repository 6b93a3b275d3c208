"""Every feature through every interface, small and large, beside a peer that has it: python workflow.py"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from measure import measured, report
from problems import Problem
from sklearn.linear_model import BayesianRidge, LogisticRegression

import pyro_regression as pr
from pyro_regression.sklearn import BayesianClassifier, BayesianRegressor

ARVIZ_ROWS = 10_000  # which take it 1 GB
FIRST_SUMMARY = {
    "ours": "import pyro_regression as pr; print(pr.fit('y ~ x', d).summary())",
    "statsmodels": "import statsmodels.formula.api as smf; print(smf.ols('y ~ x', d).fit().summary())",
    "Bambi": "import bambi, arviz; print(arviz.summary(bambi.Model('y ~ x', d).fit(inference_method='nutpie')))",
}


def tasks(rows, path):
    """(task, our call, the peer's name, its call)"""
    X, y = Problem("gaussian", rows, 10).data()
    table, labels = pd.DataFrame(X).add_prefix("x"), y > 0
    frame = table.assign(y=y, g=np.random.default_rng(0).choice([f"level {i}" for i in range(20)], rows))
    formula, polars_frame = "y ~ g + " + " + ".join(table), pl.from_pandas(frame)
    fit, peer, few = pr.fit(formula, frame), smf.ols(formula, frame).fit(), pr.fit(formula, frame[:ARVIZ_ROWS])
    trial = table.assign(y=1 * labels, arm=np.arange(rows) % 2)
    of_events = "y ~ arm + " + " + ".join(table)
    events, logit = pr.fit(of_events, trial, family="bernoulli"), smf.logit(of_events, trial).fit(disp=0)
    classifier, logistic = BayesianClassifier().fit(X, labels), LogisticRegression().fit(X, labels)
    return [
        ("fit arrays", lambda: pr.fit(X, y), "BayesianRidge", lambda: BayesianRidge().fit(X, y)),
        ("fit pandas", lambda: pr.fit(table, y), "BayesianRidge", lambda: BayesianRidge().fit(table, y)),
        ("fit estimator", lambda: BayesianRegressor().fit(X, y), "BayesianRidge", lambda: BayesianRidge().fit(X, y)),
        ("fit formula", lambda: pr.fit(formula, frame), "statsmodels", lambda: smf.ols(formula, frame).fit()),
        ("fit formula, polars", lambda: pr.fit(formula, polars_frame), None, None),
        ("fit classifier", lambda: BayesianClassifier().fit(X, labels), "lbfgs", lambda: logistic.fit(X, labels)),
        ("predict one row", lambda: fit.predict(frame[:1]), "statsmodels", lambda: peer.predict(frame[:1])),
        ("predict", lambda: fit.predict(frame), "statsmodels", lambda: peer.predict(frame)),
        ("predict_proba", lambda: classifier.predict_proba(X), "lbfgs", lambda: logistic.predict_proba(X)),
        (
            "intervals",
            lambda: fit.predict_interval(frame),
            "statsmodels",
            lambda: peer.get_prediction(frame).conf_int(True),
        ),
        ("summary", fit.summary, "statsmodels", peer.summary),
        ("contrast", lambda: events.contrast("arm"), "statsmodels", lambda: logit.get_margeff(dummy=True)),
        ("slope", lambda: events.slope("x0"), "statsmodels", logit.get_margeff),
        (f"LOO of at most {ARVIZ_ROWS:,} rows", few.loo, "ArviZ", lambda: az.loo(few.to_arviz(log_likelihood=True))),
        ("LOO", events.loo, None, None),
        ("10-fold", events.kfold, None, None),
        ("to_arviz", fit.to_arviz, None, None),
        ("save", lambda: fit.save(path), None, None),
        ("load", lambda: pr.load(path), None, None),
    ]


def rare_levels(extra, rows=40_000):
    """Counts in five common levels, and `extra` rows in two more."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((rows + extra, 4))).add_prefix("x")
    frame["g"] = [*rng.choice(list("abcde"), rows), *np.resize(["r", "s"], extra)]
    frame["y"] = rng.poisson(np.exp(0.3 * frame.x0 + 0.2 * (frame.g == "b") - 2.5))
    return min(measured(lambda: pr.fit("y ~ .", frame, family="poisson"), most=5, patience=3)[1])


def first_summary(tool, python):
    data = (
        "import numpy, pandas; d = pandas.DataFrame(numpy.random.default_rng(0).random((500, 2)), columns=['x', 'y'])"
    )
    if not shutil.which(python):
        return None
    done, times, _ = measured(
        lambda: subprocess.run([python, "-c", f"{data}; {FIRST_SUMMARY[tool]}"], capture_output=True)
    )
    return min(times) if done.returncode == 0 else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows in (500, 1_000_000):
            for task, ours, name, theirs in tasks(rows, Path(folder) / "fit.nc"):
                _, times, memory = measured(ours, most=5, patience=3)
                peer_seconds = theirs and min(measured(theirs, most=5, patience=3)[1])
                report(task=task, rows=rows, seconds=min(times), MB=memory, peer=name, peer_seconds=peer_seconds)
    report(
        task="fit 50 more rows in rare levels",
        rows=40_000,
        seconds=rare_levels(50),
        peer="ours without them",
        peer_seconds=rare_levels(0),
    )
    seconds = first_summary("ours", sys.executable)
    for name, python in {
        "statsmodels": sys.executable,
        "Bambi": sys.argv[-1] if sys.argv[1:] else sys.executable,
    }.items():
        report(
            task="import to first summary",
            rows=500,
            seconds=seconds,
            peer=name,
            peer_seconds=first_summary(name, python),
        )
