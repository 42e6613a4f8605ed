"""How far one Metropolis step would move a few bounded features of the draws.

If the draws follow the density, no feature's mean changes. If they are off, the step pulls them
back, and the drift says by how much. There are H = 2 F + 1 features: each number's z-score, its
square, and the z-score of the log density.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.diagnostics.density.moves import Points, Proposal
from sbival.stats.mass_matrix import Shape

FLOOR = 0.03
"""A smaller error, in posterior sd or as a share of the width, is real but nobody minds it."""
NUM_STEPS = 4
_CLIP = 3.0
"""Features stop growing at this z-score, so that heavy tails cannot upset their mean."""
_LEAST_RESPONSE = 0.25
"""Where draws hardly move, a slight drift would otherwise be read as a large error."""
_JOINT_SHARE = 0.1
"""The part of the level that the log density gets. It sees wrong correlations and shapes."""


class Drift(NamedTuple):
    """For each draw and feature.

    Attributes:
        change: The expected change, given the proposal.
        control: The part of the change that the random velocity brought. Its mean is exactly 0, so
            any multiple of it may be taken off.
        squared: The expected square of the change.
        before: The feature's value at the draw.
    """

    change: Float[np.ndarray, "G K H"]
    control: Float[np.ndarray, "G K H"]
    squared: Float[np.ndarray, "G K H"]
    before: Float[np.ndarray, "G K H"]

    @property
    def slope(self) -> Float[np.ndarray, "G 1 H"]:
        """The multiple of the control that leaves the least noise."""
        products, squares = self.change * self.control, self.control**2
        return (products.sum(1) / squares.sum(1).clip(1e-9))[:, None]


def step_for(shape: Shape, *, has_gradient: bool) -> Float[np.ndarray, "G 1"]:
    """The step that renews a draw in `NUM_STEPS`, or a shorter one that is more often accepted."""
    # The Gaussian that stands in for a density has an error in each of F squared correlations.
    longest = shape.step if has_gradient else 4 / (shape.scale > 0).sum(1).clip(1)
    return np.minimum(longest, math.pi / 2 / NUM_STEPS)[:, None]


@np.errstate(all="ignore")
def measure_drift(
    start: Points, proposal: Proposal, shape: Shape, typical: Float[np.ndarray, "G n"]
) -> Drift:
    """`shape` and the `typical` log densities must not depend on the draws that are moved."""
    known = np.isfinite(typical)
    count = known.sum(1, keepdims=True).clip(1)
    level = np.where(known, typical, 0).sum(1, keepdims=True) / count
    spread = np.sqrt(np.where(known, (typical - level) ** 2, 0).sum(1, keepdims=True) / count)
    sd = np.where(shape.scale > 0, shape.sd, np.inf)

    def features(points: Points) -> Float[np.ndarray, "G K H"]:
        z = np.nan_to_num((points.free - shape.centre[:, None]) / sd[:, None]).clip(-_CLIP, _CLIP)
        height = np.nan_to_num((points.log_density - level) / spread).clip(-_CLIP, _CLIP)
        return np.concatenate([z, z**2, height[..., None]], axis=2)

    moves = (shape.scale > 0)[:, None]
    lengths = 1 if shape.factor is None else np.linalg.norm(shape.factor, axis=2)[:, None]
    push = moves * shape.turned(proposal.velocity) / lengths
    energy = (moves - proposal.velocity**2).sum(2, keepdims=True)
    before = features(start)
    gap, chance = features(proposal.points) - before, proposal.chance[..., None]
    control = np.concatenate([push, push**2 - moves, energy], axis=2)
    return Drift(chance * gap, control, chance * gap**2, before)


def error_per_drift(
    squared: Float[np.ndarray, "*R H"], variance: Float[np.ndarray, "*R H"]
) -> Float[np.ndarray, "*R H"]:
    """The error that a unit of drift stands for: a bias in sd, or the log of a ratio of widths.

    A step removes the share of an error by which it also forgets where it began.
    """
    size = squared.shape[-1] // 2
    response = (squared / (2 * variance).clip(1e-9)).clip(_LEAST_RESPONSE, 2)
    # Draws that are wider by a share e lose e F in log density, whose variance is F / 2.
    return np.r_[np.full(size, -1.0), np.full(size, -0.5), (2 * size) ** -0.5] / response


def level_shares(is_tested: np.ndarray) -> Float[np.ndarray, "*R H"]:
    """Each tested feature's part of the level."""
    is_joint = np.arange(is_tested.shape[-1]) == is_tested.shape[-1] - 1
    joint, single = is_tested & is_joint, is_tested & ~is_joint
    return _JOINT_SHARE * joint / max(1, joint.sum()) + (1 - _JOINT_SHARE) * single / max(
        1, single.sum()
    )
