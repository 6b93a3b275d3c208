"""lme4's group terms, such as (1 + x | g). formulaic rejects them, so they are taken out before it parses."""

from collections.abc import Sequence
from typing import NamedTuple

from formulaic.parser.types import Token

STAND_IN = "_group_term_"  # takes each one's place, so that formulaic can tell whether it stands alone in the sum


class Bar(NamedTuple):
    """The code on each side of one bar."""

    varying: str
    factors: str
    is_correlated: bool  # it is a single bar


def split_bars(code: str, tokens: Sequence[Token]) -> tuple[str, list[Bar]]:
    """`code` with a numbered stand-in for each bracket that holds a bar, and what those held."""
    bars: list[Bar] = []
    rest, copied_to = "", 0
    openings: list[int] = []
    bar: Token | None = None
    bar_depth = 0
    for token in tokens:
        if token.token == "(":
            openings.append(token.source_start)
        elif token.kind is Token.Kind.OPERATOR and "|" in token.token:
            if bar is not None or not openings or token.token not in ("|", "||"):
                raise ValueError(
                    "A | belongs in brackets of its own, between terms and a grouping factor, as in "
                    "y ~ x + (1 + x | g). Weights and trials are arguments."
                )
            bar, bar_depth = token, len(openings)
        elif token.token == ")" and openings:
            start = openings.pop()
            if bar is not None and len(openings) < bar_depth:
                varying, factors = code[start + 1 : bar.source_start], code[bar.source_end + 1 : token.source_start]
                rest += f"{code[copied_to:start]} {STAND_IN}{len(bars)} "
                bars.append(Bar(varying.strip(), factors.strip(), bar.token == "|"))
                copied_to, bar = token.source_end + 1, None
    return rest + code[copied_to:], bars
