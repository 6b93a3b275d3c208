"""What the benchmark's scripts share: their options, a tool's process, and their tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# Where OpenBLAS's variables are set, they hold NumPy to an older and slower kernel.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def parser_of(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peers", default=sys.executable, help="a Python with bambi, nutpie, numpyro and gpboost")
    parser.add_argument("--rscript", default="Rscript", help="of an R with lme4, glmmTMB and mgcv")
    parser.add_argument("--limit", type=int, default=300, help="seconds after which a peer's process is stopped")
    parser.add_argument("--cases", type=Path, help="JSON of more cases like group_problems.py's, with CSVs in data/")
    parser.add_argument("--insteval", help="a CSV of lme4's InstEval")
    parser.add_argument("--mcycle", help="a CSV of MASS's mcycle")
    parser.add_argument("--output", type=Path, default="benchmark_output", help="a folder for the picture and its data")
    return parser


def run_parts(description, *functions):
    """Those that the command line names. Each takes the options and a scratch folder."""
    parts, parser = {part.__name__: part for part in functions}, parser_of(description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of {', '.join(parts)}")
    options = parser.parse_args()
    options.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options, Path(scratch))


def results(python, script, *arguments, limit=None):
    """What a tool's process reports, or else the reason that it reports nothing."""
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=limit)
    except subprocess.TimeoutExpired:
        return f"stopped at {limit} s"
    except FileNotFoundError:
        return "missing"
    if done.returncode:
        return "missing" if "ModuleNotFoundError" in done.stderr else f"failed: {done.stderr.splitlines()[-1:]}"
    return [json.loads(line.removeprefix("RESULT")) for line in done.stdout.splitlines() if line.startswith("RESULT")]


def show(table):
    """As Markdown."""

    def cell(value):
        if isinstance(value, float) and not np.isnan(value):
            return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.3g}"
        return "" if pd.isna(value) else f"{value:,}" if isinstance(value, int) else str(value)

    if "MB" in table:
        table = table.assign(MB=table.MB.clip(lower=0).round() + 0.0)
    if "problem" in table:
        table["problem"] = table.problem.mask(table.problem.duplicated())
    for row in [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]:
        print("|", " | ".join(map(cell, row)), "|")
    print(flush=True)


def show_lead(ratios):
    if len(ratios := ratios.dropna()):
        mean = np.exp(np.log(ratios).mean())
        print(f"On {len(ratios)} problems: least {ratios.min():.1f} times, geometric mean {mean:.1f} times.\n")
