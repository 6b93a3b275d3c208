"""From coded factors to the columns of the design matrix."""

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from pyro_regression.data.formula.coding import Coded
from pyro_regression.data.structure import Product, Variable


class Built(NamedTuple):
    matrix: pd.DataFrame  # without a column of ones
    terms: dict[str, list[int]]  # the columns of each
    spec: formulaic.ModelSpec


class CodedTerms(NamedTuple):
    terms: Sequence[tuple[str, ...]]  # the labels of each term's factors
    factors: Mapping[str, Coded]
    has_intercept: bool
    length: int

    @property
    def parts(self) -> dict[str, Any]:
        """The plain columns of all the factors."""
        return {name: part for coded in self.factors.values() for name, part in coded.parts.items()}

    @property
    def width(self) -> int:
        """The number of columns, found without building any.

        A term spans its numbers times the contrasts of each subset of its categories. Each such block counts once.
        """
        blocks = set[frozenset[str]]()
        for term in self.terms:
            choices = [[{label}, set()] if self.factors[label].has_levels else [{label}] for label in term]
            blocks.update(frozenset[str]().union(*choice) for choice in itertools.product(*choices))
        if self.has_intercept:
            blocks.discard(frozenset())
        return sum(math.prod(self.factors[label].width for label in block) for block in blocks)

    def build(self) -> Built:
        # formulaic is given neutral names, since it would take a column called 1 or Intercept for its own.
        labels = list(self.factors)
        names = {label: f"\0{number}\0" for number, label in enumerate(labels)}
        values = {names[label]: coded.values for label, coded in self.factors.items()}
        terms = [Term([Factor(names[label], eval_method="lookup") for label in term]) for term in self.terms]
        ones = [Term([Factor("1", eval_method="literal")])] if self.has_intercept else []
        formula = formulaic.Formula(ones + terms, _ordering="none")
        try:
            built = formula.get_model_matrix(pd.DataFrame(index=range(self.length)), context=values, na_action="ignore")
        except (FormulaicError, ValueError) as error:
            raise ValueError(f"Cannot code the formula's terms in {', '.join(labels)}: {error}") from error
        matrix = built.__wrapped__.iloc[:, len(ones) :]
        matrix.columns = [re.sub(r"\0(\d+)\0", lambda match: labels[int(match[1])], name) for name in matrix.columns]
        widths = [len(part.columns) for part in built.model_spec.structure[len(ones) :]]
        ranges = np.split(np.arange(matrix.shape[1]), np.cumsum(widths))
        columns = {":".join(term): at.tolist() for term, at in zip(self.terms, ranges, strict=False)}
        return Built(matrix, columns, built.model_spec)

    def smooths(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The penalised columns under each scale, among those of a built matrix."""
        smooths: dict[str, list[str]] = {}
        for term in self.terms:
            for label in (label for label in term if self.factors[label].penalized is not None):
                if len(term) > 1:
                    raise ValueError(f"{label} cannot be in an interaction. For a curve per level, write s(x, by=f).")
                smooths |= self.factors[label].penalized or {}
        return {scale: [names.index(name) for name in columns] for scale, columns in smooths.items()}

    def products(self, spec: formulaic.ModelSpec) -> tuple[Product, ...]:
        """What the columns of a built matrix stand for."""
        labels = list(self.factors)

        @functools.cache
        def variable(name: str, is_reduced: bool) -> Variable:
            label = labels[int(name.strip("\0"))]
            if not self.factors[label].has_levels:  # numbers, or contrasts that the user wrote out
                return Variable(label, self.factors[label].width)
            state = spec.encoder_state[name][1].get("contrasts")
            if state is None:  # a boolean
                coding = np.eye(2)[:, int(is_reduced) :]
                return Variable(label, coding.shape[1], coding)
            coding = np.asarray(state.get_coding_matrix(is_reduced), float)
            at_zero = [repr(level) for level, row in zip(state.levels, coding, strict=True) if not row.any()]
            return Variable(label, coding.shape[1], coding, at_zero[0] if at_zero else None)

        products, start = [], 0
        for scoped in (scoped for part in spec.structure for scoped in part.scoped_terms if scoped.factors):
            variables = tuple(variable(each.factor.expr, each.reduced) for each in scoped.factors)
            products.append(Product(range(start, start := start + math.prod(v.width for v in variables)), variables))
        return tuple(products)
