"""The sizes of faults, in words."""

from sbival.core.findings import FaultKind


def two_digits(value: float) -> str:
    """The absolute value to two significant digits, without an exponent if it can be avoided."""
    return f"{float(f'{abs(value):.2g}'):,.12g}"


def bias_words(bias: float, is_bound: bool = False) -> str:
    """A bias in words, with its direction and size."""
    size = f"{'over ' if is_bound else ''}{two_digits(bias)}"
    return f"biased {'high' if bias > 0 else 'low'} by {size} posterior sd"


def spread_words(spread: float, is_bound: bool = False) -> str:
    """A wrong spread in words, as a percentage of the true sd."""
    if spread < 0.01:
        return "over 99% too narrow"
    size = f"{100 * abs(spread - 1):.0f}" if spread < 2 else two_digits(100 * (spread - 1))
    return f"{'over ' if is_bound else ''}{size}% too {'narrow' if spread < 1 else 'wide'}"


def spread_kind(spread: float) -> FaultKind:
    """Name the fault, given the draws' sd over the true one."""
    return "too_narrow" if spread < 1 else "too_wide"
