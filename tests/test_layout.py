"""Imports run one way, and the slow ones wait until they are needed."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import pyro_regression

TOP = "pyro_regression"
LAYERS = {
    TOP: "alerts progress tensors randomness hardware workspace linalg data priors families model guides inference "
    "penalized results pipeline api paths sklearn",
    f"{TOP}.inference": "density vi mcmc outcome collapsed gibbs",
}


def read_sources():
    """Each module's text by its name. A package's own is called `package.__init__`."""
    folder = Path(pyro_regression.__file__).parent
    return {
        ".".join([TOP, *path.relative_to(folder).with_suffix("").parts]): path.read_text("utf-8")
        for path in folder.rglob("*.py")
    }


def import_graph(sources):
    """What each module imports anywhere in its text: also under TYPE_CHECKING, and inside functions.

    A submodule taken from a package is an import of that submodule alone. Any other name is one of the package's
    `__init__`, and so leads on to all that it re-exports.
    """

    def module(name):
        return next((each for each in (name, f"{name}.__init__") if each in sources), None)

    def imports(name):
        for node in ast.walk(ast.parse(sources[name])):
            if isinstance(node, ast.Import):
                yield from (module(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = ".".join(filter(None, [*name.split(".")[: -node.level], node.module]))
                yield from (module(f"{origin}.{alias.name}") or module(origin) for alias in node.names)

    return {name: set(imports(name)) - {None} for name in sources}


def part_of(package, name):
    return name.removeprefix(f"{package}.").split(".")[0] if name.startswith(f"{package}.") else None


def upward_imports(graph):
    found = {(name, other) for name in graph for other in graph[name] if other == f"{TOP}.__init__"}
    for package, layers in LAYERS.items():
        rank = {layer: at for at, layer in enumerate(layers.split())}
        for name, imported in graph.items():
            if (own := part_of(package, name)) in rank:
                found |= {(name, other) for other in imported if rank.get(part_of(package, other), -1) > rank[own]}
    return found


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def importers_of_fit(graph):
    results = f"{TOP}.results"
    ways = {f"{results}.fit", f"{results}.__init__"}
    return {part_of(results, name) for name, imported in graph.items() if imported & ways} - {None}


@pytest.fixture(scope="module")
def graph():
    return import_graph(read_sources())


def test_every_module_is_in_a_layer(graph):
    assert {part_of(TOP, name) for name in graph} == {"__init__", *LAYERS[TOP].split()}


def test_a_layer_imports_only_from_those_before_it(graph):
    assert not upward_imports(graph)


def test_no_modules_import_each_other_in_a_circle(graph):
    assert not circle(graph)


def test_the_parts_of_a_result_do_not_know_the_fit(graph):
    assert importers_of_fit(graph) == {"__init__", "path"}


@pytest.mark.parametrize(
    "code",
    [
        "from pyro_regression.results.fit import Fit",
        "import pyro_regression.results.fit",
        "from pyro_regression.results import fit",
        "from pyro_regression.results import Fit",
        "from .fit import Fit",
        "from . import fit",
        "from ..results.fit import Fit",
        "if TYPE_CHECKING:\n    from pyro_regression.results.fit import Fit",
        "def later():\n    from pyro_regression.results.fit import Fit",
    ],
)
def test_a_circle_is_found_however_it_is_written(code):
    sources = {
        f"{TOP}.results.__init__": "from pyro_regression.results.fit import Fit",
        f"{TOP}.results.fit": "from pyro_regression.results import report",
        f"{TOP}.results.report": "import numpy",
    }
    assert not circle(import_graph(sources))
    broken = import_graph(sources | {f"{TOP}.results.report": code})
    assert f"{TOP}.results.report" in circle(broken)
    assert "report" in importers_of_fit(broken)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        ("tensors", "linalg.dense"),
        ("inference.density.grid", "inference.vi.step"),
        ("inference.vi.a", "inference.mcmc.b"),
    ],
)
def test_an_upward_import_is_found(lower, upper):
    lower, upper = f"{TOP}.{lower}", f"{TOP}.{upper}"
    assert upward_imports(import_graph({lower: f"import {upper}", upper: ""})) == {(lower, upper)}
    assert not upward_imports(import_graph({lower: "", upper: f"import {lower}"}))


def test_a_fit_on_arrays_imports_no_slow_library():
    code = "import sys, pyro_regression as pr; print(pr.fit([1, 2, 3, 4], [1, 3, 2, 5]), *sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pyro" in loaded
    assert not {"arviz", "formulaic", "matplotlib", "sklearn", "xarray"} & set(loaded)
