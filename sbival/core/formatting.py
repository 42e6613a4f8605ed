"""Numbers and names as plain text."""

from collections.abc import Iterable
from typing import Any

LEAST_P_SHOWN = 1e-12
"""Text and plots cut p-values off here. Smaller ones would tell a reader nothing more."""


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def p_text(p_value: float) -> str:
    """A p-value to two digits."""
    return f"< {LEAST_P_SHOWN:g}" if p_value < LEAST_P_SHOWN else f"{p_value:.2g}"


def p_statement(p_value: float) -> str:
    """A p-value as it stands in a sentence, such as "p = 0.03"."""
    return f"p {p_text(p_value)}" if p_value < LEAST_P_SHOWN else f"p = {p_text(p_value)}"


def percent(share: float) -> str:
    """A share as a percentage, to two digits."""
    return f"{float(f'{100 * share:.2g}'):g}%"


def verdict_line(verdict: str, reason: str) -> str:
    """The first line of every report."""
    return f"{verdict.upper()}: {reason}"
