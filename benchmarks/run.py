"""The whole benchmark: pyro_regression's time, memory and accuracy beside its peers'. It needs Linux.

Each tool runs in a process of its own. One that is not installed is shown as missing.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import ENVIRONMENT, results, run_parts, show, show_lead
from measure import measured
from problems import POINTS, POSTERIORS

OURS, NUTS = "pyro_regression", ["numpyro_nuts", "numpyro_dense_nuts", "bambi_nutpie"]
TOLERANCES = {"mean": 0.1, "sd": 0.1, "tails": 0.25}  # in reference sds
KINDS = {"single-level": "o", "multilevel": "s", "ordinal, zeros, censoring": "^", "horseshoe": "D"}  # and markers
EXAMPLES = Path(__file__).parent.parent / "examples"
NOT_ALONE = {"distributed.py", "wine.py"}  # one needs torchrun, and the other a download


def posterior_rows(problem, number, options):
    reference = results(sys.executable, "samplers.py", "reference", number)
    for tool in [OURS, *NUTS, "pyro_svi"]:
        found = results(
            options.peers if "bambi" in tool else sys.executable, "samplers.py", tool, number, limit=options.limit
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


def posteriors(options, scratch):
    rows = [row for number, problem in enumerate(POSTERIORS) for row in posterior_rows(problem, number, options)]
    table = with_ratios(
        pd.DataFrame(rows, columns=["problem", "tool", "first s", "seconds", "MB", *TOLERANCES, "note"])
    )
    show(table)
    nuts = table[table.tool.isin(NUTS)].groupby("problem")["seconds"].min()
    lead = table[table.tool == OURS].set_index("problem")[["seconds"]].assign(nuts=nuts, kind="single-level")
    show_lead(lead.nuts / lead.seconds)
    lead.to_csv(options.output / "single-level.csv")


def points(options, scratch):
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


def workflow(options, scratch):
    found = results(sys.executable, "workflow.py", options.peers)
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


def examples(options, scratch):
    rows = []
    for path in sorted(EXAMPLES.resolve().glob("*.py")):
        if path.name not in NOT_ALONE:
            run = partial(subprocess.run, [sys.executable, path], cwd=scratch, capture_output=True, check=True)
            rows.append({"example": path.name, "seconds": measured(run, most=1)[1][0]})
    show(pd.DataFrame(rows))


def picture(options, scratch):
    """Of the times beside NUTS that the other parts have left in the output folder."""
    table = pd.concat(map(pd.read_csv, options.output.glob("*.csv")))
    _, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for kind, marker in KINDS.items():
        if len(own := table[table.kind == kind]):
            ax.loglog(own.nuts, own.seconds, marker, label=kind, alpha=0.8)
    ends = np.array(ax.get_xlim())
    for ratio in (1, 10, 100):
        ax.plot(ends, ends / ratio, color="0.75", linewidth=1, zorder=0)
        ax.text(ends[1], ends[1] / ratio, f" {ratio} times faster" if ratio > 1 else " as fast", va="center")
    ax.set(xlim=ends, xlabel="seconds for the faster of NumPyro and nutpie", ylabel="seconds for pyro_regression")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="upper left", fontsize="small", frameon=False)
    plt.savefig(options.output / "beside_nuts.png", dpi=120)


def script(name):
    """A part that is a script of its own, with the same options."""

    def part(options, scratch):
        given = [f"--{key}={value}" for key, value in vars(options).items() if value and key != "parts"]
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *given], env=ENVIRONMENT, check=False)

    part.__name__ = name
    return part


if __name__ == "__main__":
    scripts = map(script, ["scale", "groups", "responses", "shrinkage"])
    run_parts(__doc__, posteriors, points, workflow, examples, *scripts, picture)
