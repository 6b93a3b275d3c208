"""Our fit of one large problem, in a process of its own: python group_fits.py FORMULA FAMILY CSV"""

import sys

import pandas as pd
from measure import measured, report, resident

import pyro_regression as pr

formula, family, path = sys.argv[1:]
frame = pd.read_csv(path)
fit, times, _ = measured(lambda: pr.fit(formula, frame, family=family, seed=0, progress=False))
peak = resident("VmHWM")
_, prediction_times, _ = measured(fit.predict, most=1)
peak = max(peak, resident("VmHWM"))
del fit

estimates = None
if family == "gaussian":
    flat = {"family": pr.families.Gaussian(sigma=pr.Flat()), "group_prior": pr.Group(sd=pr.Flat(), lkj=1.0)}
    estimates = (
        pr.fit(formula, frame, guide="delta", prior=pr.Flat(), progress=False, **flat).summary()["estimate"].values
    )
report(times=times, predict=prediction_times[0], peak=peak, reml=estimates)
