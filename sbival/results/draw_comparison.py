"""How two sets of draws differ, as plain data."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from sbival.core.formatting import p_statement, section, wrapped


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DrawComparison:
    """How far draws are from a reference posterior. Print it for a summary.

    Attributes:
        c2st: A classifier's held-out accuracy: 0.5 if it cannot tell them apart, and at most 1.
        mmd: The unbiased estimate of the squared MMD, which can fall below 0. Its kernel is the
            mean of three Gaussians on standardised draws, and it uses up to 3,000 of each set.
        p_value: Of the hypothesis that both have one distribution; at least 0.001.
        names: Of the scalar parameters.
        draws: Those that were compared.
        reference: Likewise.
        notes: What was chosen or left out.

    Example:
        >>> draws, reference = np.random.default_rng(0).normal(size=(2, 500, 2))
        >>> len(sbival.compare_draws(draws + 1, reference).plot().axes)
        3
    """

    c2st: float
    mmd: float
    p_value: float
    names: tuple[str, ...]
    draws: Float[np.ndarray, "S D"]
    reference: Float[np.ndarray, "R D"]
    notes: tuple[str, ...]

    def plot(self, names: list[str] | None = None) -> Any:
        """Overlay both sets in a pair plot.

        Args:
            names: The parameters to draw; by default up to six whose marginals differ most.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If a name is unknown.
        """
        from sbival.plots.pairs import plot_pairs

        return plot_pairs(self, names)

    def __repr__(self) -> str:
        error = (self.c2st * (1 - self.c2st) / 2 / min(len(self.draws), len(self.reference))) ** 0.5
        found = "The draws differ from" if self.p_value <= 0.01 else "MMD finds no difference from"
        text = (
            f"{found} the reference ({p_statement(self.p_value)}). C2ST is {self.c2st:.3f} +- "
            f"{error:.3f}, where 0.5 is alike and 1 is apart; the squared MMD is {self.mmd:.2g}. "
            f"That compares {len(self.draws):,} draws with {len(self.reference):,}."
        )
        return "\n\n".join(filter(None, [wrapped(text), section("Notes", self.notes)]))
