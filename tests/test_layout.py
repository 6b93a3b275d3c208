"""Imports run one way, and the slow ones wait until they are needed."""

import re
import subprocess
import sys
from pathlib import Path

import pyro_regression

ROOMS = """alerts numerics randomness hardware workspace data priors families model guides inference results pipeline
api paths sklearn"""


def test_a_room_imports_only_from_those_before_it():
    package, order = Path(pyro_regression.__file__).parent, ROOMS.split()
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        room = path.relative_to(package).parts[0].removesuffix(".py")
        imported = re.findall(r"from pyro_regression(?:\.| import )(\w+)", path.read_text("utf-8"))
        assert all(order.index(other) <= order.index(room) for other in imported), path


def test_a_fit_on_arrays_imports_no_slow_library():
    code = "import sys, pyro_regression as pr; print(pr.fit([1, 2, 3, 4], [1, 3, 2, 5]), *sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pyro" in loaded
    assert not {"arviz", "formulaic", "matplotlib", "sklearn", "xarray"} & set(loaded)
