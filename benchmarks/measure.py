"""Time and memory, and the line of JSON by which a tool's process reports them."""

import json
import re
import time
from pathlib import Path

COMPILING_IS_NEGLIGIBLE = 60  # seconds of a first fit, from which there is no second


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measured(job, most=2, patience=float("inf")):
    """The result, each run's seconds, and the peak MB above the start. Runs stop once `patience` seconds are spent."""
    Path("/proc/self/clear_refs").write_text("5")  # Linux then starts its record of the peak anew
    before, times = resident("VmRSS"), []
    while len(times) < most and sum(times) < patience:
        result, start = None, time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return result, times, resident("VmHWM") - before


def report(**fields):
    print("RESULT", json.dumps(fields, default=lambda array: array.tolist()), flush=True)
