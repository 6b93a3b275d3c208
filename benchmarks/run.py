"""Time pyro_regression beside its peers, and print time, ratio, peak memory and accuracy. It needs Linux.

Each tool runs in a process of its own. One that is not installed is shown as missing.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from problems import POINTS, POSTERIORS

OURS, NUTS = "pyro_regression", ["numpyro_nuts", "numpyro_dense_nuts", "bambi_nutpie"]
TOLERANCES = {"mean": 0.1, "sd": 0.1, "tails": 0.25}  # in reference sds
# Where OpenBLAS's variables are set, they hold NumPy to an older and slower kernel.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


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


def posterior_rows(problem, number, options):
    reference = results(sys.executable, "samplers.py", "reference", number)
    for tool in [OURS, *NUTS, "pyro_svi"]:
        found = results(
            options.bambi if "bambi" in tool else sys.executable, "samplers.py", tool, number, limit=options.limit
        )
        row = {"problem": str(problem), "tool": tool}
        if isinstance(found, str):
            yield row | {"note": found}
            continue
        row |= {"first s": found[0]["times"][0], "seconds": found[0]["times"][-1], "MB": found[0]["memory"]}
        if isinstance(reference, str):
            row["note"] = "no reference"
        else:
            for name in TOLERANCES:
                row[name] = np.max(np.abs(np.subtract(found[0][name], reference[0][name])) / reference[0]["sd"])
            row["note"] = "" if all(row[name] <= most for name, most in TOLERANCES.items()) else "inaccurate"
        yield row


def posteriors(options):
    rows = [row for number, problem in enumerate(POSTERIORS) for row in posterior_rows(problem, number, options)]
    table = with_ratios(
        pd.DataFrame(rows, columns=["problem", "tool", "first s", "seconds", "MB", *TOLERANCES, "note"])
    )
    show(table)
    lead = table[table.tool.isin(NUTS)].groupby("problem")["ratio"].min().dropna()
    if len(lead):
        print(f"Against the fastest NUTS's second fit, on the {len(lead)} problems where one finished:", end=" ")
        print(f"least {lead.min():.1f} times, geometric mean {np.exp(np.log(lead).mean()):.1f} times.\n")
    plot(table)


def points(options):
    references, rows = {}, []
    for tool in ["reference", OURS, "scikit_learn", "statsmodels", "glum", "skglm"]:
        found = results(sys.executable, "estimators.py", tool)
        if isinstance(found, str):
            print(f"{tool}: {found}")
            continue
        for each in found:
            if tool == "reference" or "1e-08" in each["variant"]:
                references[each["number"]] = np.array(each["coef"])
            if tool != "reference":
                rows.append(each | {"tool": f"{tool} {each['variant']}".strip()})
    for row in rows:
        expected, (problem, penalty) = references.get(row["number"], np.nan), POINTS[row["number"]]
        error = np.max(np.abs(row["coef"] - expected)) / np.max(np.abs(expected))
        row |= {
            "problem": f"{problem}, {penalty}".removesuffix(", none"),
            "seconds": min(row["times"]),
            "MB": row["memory"],
            "error": error,
        }
    table = pd.DataFrame(rows).sort_values("number", kind="stable")
    show(with_ratios(table[["problem", "tool", "seconds", "MB", "error"]]))


def workflow(options):
    found = results(sys.executable, "workflow.py", options.bambi)
    if isinstance(found, str):
        print(f"workflow: {found}")
        return
    table = pd.DataFrame(found)
    table.loc[table.peer.notna() & table.peer_seconds.isna(), "peer"] += " (missing)"
    show(table.assign(ratio=table.peer_seconds / table.seconds))


def with_ratios(table):
    """Each tool's seconds over ours."""
    ours = table[table.tool == OURS].set_index("problem")["seconds"]
    table = table.copy()
    table.insert(table.columns.get_loc("seconds") + 1, "ratio", table.seconds / table.problem.map(ours))
    return table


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


def plot(table):
    names = {OURS: OURS, "numpyro": "NumPyro NUTS", "bambi_nutpie": "Bambi with nutpie", "pyro_svi": "Pyro SVI"}
    _, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for (tool, name), marker in zip(names.items(), "os^x", strict=True):
        runs = table[table.tool.str.startswith(tool)].sort_values("seconds").drop_duplicates("problem")
        ax.loglog(runs.seconds, runs[["mean", "sd"]].max(axis=1), marker, label=name, alpha=0.85)
    ax.axhline(TOLERANCES["mean"], color="0.5", linewidth=1, linestyle="--", label="tolerance")
    ax.set(xlabel="seconds for 4,000 draws, in a second fit (a point per problem)")
    ax.set(ylabel="worst error in a mean or sd\n(posterior sds)")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="upper left", fontsize="small", ncols=2, frameon=False)
    ax.margins(y=0.25)
    plt.savefig("accuracy_against_time.png", dpi=120)


def script(name, *arguments):
    """A part that prints its own tables."""
    subprocess.run([sys.executable, Path(__file__).with_name(name), *arguments], env=ENVIRONMENT, check=False)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (posteriors, points, workflow)} | {
        "groups": lambda options: script("groups.py", "--nutpie", options.bambi, "--rscript", options.rscript),
        "responses": lambda options: script("responses.py", "--nutpie", options.bambi),
        "sparse": lambda options: script("sparse.py", "--nutpie", options.bambi),
        "scale": lambda options: script("scale.py"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of {', '.join(parts)}")
    parser.add_argument("--bambi", default=sys.executable, help="a Python with bambi, nutpie, numpyro and gpboost")
    parser.add_argument("--rscript", default="Rscript", help="of an R with lme4, glmmTMB and mgcv")
    parser.add_argument("--limit", type=int, default=240, help="seconds after which a sampler's process is stopped")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)
