"""From users' input to checked blocks of rows with names."""

from pyro_regression.data.inputs import Data, read_new_rows, read_rows
from pyro_regression.data.moments import Moments, Span
from pyro_regression.data.rows import Rows
from pyro_regression.data.source import Block, Source

__all__ = ["Block", "Data", "Moments", "Rows", "Source", "Span", "read_new_rows", "read_rows"]
