"""How two sets of draws differ."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from sbival.core.formatting import p_statement
from sbival.core.types import Colors, Labels
from sbival.documents.model import BULKY, Document, Figure, Section
from sbival.results.base import Result

_LEVEL = 0.01
"""The headline says that the sets differ at this p-value, the default level of every check."""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DrawComparison(Result):
    """How far draws are from a reference posterior. Print it for a summary.

    Attributes:
        c2st: A classifier's held-out accuracy: 0.5 if it cannot tell them apart, and at most 1.
        mmd: The unbiased estimate of the squared MMD, which can fall below 0. Its kernel is the
            mean of three Gaussians on standardised draws, and it uses up to 3,000 of each set.
        p_value: Of the hypothesis that both have one distribution; at least 0.001.
        names: The names of the scalar parameters.
        draws: The draws that were compared, after thinning and shuffling.
        reference: The reference draws that were compared, likewise.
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
    draws: Float[np.ndarray, "S D"] = dataclasses.field(metadata=BULKY)
    reference: Float[np.ndarray, "R D"] = dataclasses.field(metadata=BULKY)
    notes: tuple[str, ...]

    def plot(
        self,
        names: list[str] | None = None,
        *,
        labels: Labels = None,
        colors: Colors = None,
        ax: Any = None,
    ) -> Any:
        """Overlay both sets in a pair plot.

        Args:
            names: The parameters to draw; by default up to six whose marginals differ most.
            labels: Name to the text to show in its place, which may hold mathtext.
            colors: A colour, or several: for what is right, what is wrong, and further lines.
            ax: Your own axes, one or several, which get the first panels in place of a new figure.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If a name is unknown.
        """
        from sbival.plots.pairs import plot_pairs
        from sbival.plots.style import Look

        return plot_pairs(self, names, Look.of(labels, colors), ax)

    def _document(self) -> Document:
        num_draws, num_reference = len(self.draws), len(self.reference)
        error = (self.c2st * (1 - self.c2st) / 2 / min(num_draws, num_reference)) ** 0.5
        differ = self.p_value <= _LEVEL
        outcome = "The draws differ from" if differ else "MMD finds no difference from"
        headline = (
            f"{outcome} the reference ({p_statement(self.p_value)}). C2ST is {self.c2st:.3f} +- "
            f"{error:.3f}, where 0.5 is alike and 1 is apart; the squared MMD is {self.mmd:.2g}. "
            f"That compares {num_draws:,} draws with {num_reference:,}."
        )
        return Document(
            format="sbival-draw-comparison",
            data=self,
            derived=lambda: {"num_draws": num_draws, "num_reference": num_reference},
            headline=headline,
            parts=[Section("Notes", self.notes)],
            figures=self._figures,
        )

    def _figures(self) -> Iterator[Figure]:
        yield Figure("Both sets of draws", self.plot(), "If they are alike, the colours overlap.")
