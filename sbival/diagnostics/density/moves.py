"""Metropolis steps under a posterior's density, for many points at once.

Arrays have the axes [G, K, F]: G data sets, K points for each, and F numbers in a point.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from sbival.core.columns import stack_rows, take_rows
from sbival.core.compile.programs import Program
from sbival.core.density import Coordinates, Free
from sbival.core.external import pointing_to_external
from sbival.core.types import PyTree
from sbival.stats.blocks import keeping_precision
from sbival.stats.mass_matrix import Shape


class Points(NamedTuple):
    """Points with their log density, which is -inf wherever it is not finite.

    Attributes:
        free: In the centred or the non-centred form.
        log_density: In that form.
        gradient: It is 0 where it is not finite, or not known.
        other_form: The same points in the other form, if the model has hierarchical priors.
    """

    free: Float[np.ndarray, "G K F"]
    log_density: Float[np.ndarray, "G K"]
    gradient: Float[np.ndarray, "G K F"]
    other_form: Float[np.ndarray, "G K F"]

    def updated(self, chosen: Bool[np.ndarray, "G K"], new: "Points") -> "Points":
        """These points, with the chosen ones replaced."""
        pairs = zip(new, self, strict=True)
        return Points(*(np.where(chosen.T, after.T, before.T).T for after, before in pairs))


class Setting(NamedTuple):
    """What a density needs besides the point: draws with leaves [G, K, ...], and data [G, ...]."""

    params: PyTree
    data: PyTree
    centred: bool = True


class Proposal(NamedTuple):
    """Where each point would go, the velocity that it set out with, and its chance of going."""

    points: Points
    velocity: Float[np.ndarray, "G K F"]
    chance: Float[np.ndarray, "G K"]


class Mover:
    """Evaluates a density and proposes steps under it, for settings with the shapes of `example`.

    With a gradient, a step is one of Hamiltonian Monte Carlo. Without, it is one of Crank and
    Nicolson, which is the same step under a Gaussian that stands in for the density.
    """

    def __init__(
        self, coordinates: Coordinates, example: Setting, *, is_external: bool, dense: bool
    ) -> None:
        self.coordinates, self.dense, self._is_external = coordinates, dense, is_external
        self._programs: dict[str, Program] = {}
        leaves, size = jax.tree.leaves(example.params), len(coordinates.names)
        is_wide = any(leaf.dtype == np.float64 for leaf in leaves)
        self._dtype = np.dtype(np.float64 if is_wide else np.float32)
        self._trajectories: Program | None = None
        if is_external:
            return
        points = np.zeros((*leaves[0].shape[:2], size), self._dtype)
        factor = np.zeros((len(points), size, size), self._dtype) if dense else None
        arguments = (*[points] * 4, example.params), (example.data, factor), np.int32(1), np.True_
        # If the density itself is at fault, and not its gradient, evaluating it raises that again.
        with self._precision(), contextlib.suppress(Exception):
            self._trajectories = Program(self._all_trajectories, *arguments, effort="tuned")

    @property
    def has_gradient(self) -> bool:
        """Whether JAX can differentiate the density."""
        return self._trajectories is not None

    @property
    def forms(self) -> tuple[bool, ...]:
        """The values of `centred` that are worth using."""
        return (True, False) if self.has_gradient and self.coordinates.centred_sites else (True,)

    def _precision(self) -> contextlib.AbstractContextManager:
        return keeping_precision(np.zeros(0, self._dtype))

    def _in_form(self, free: Free, params: PyTree, data: PyTree, centred: Array) -> tuple:
        """The log density in either form, and the point in the other one.

        The non-centred form holds (value - location) / scale for each hierarchical prior. It has no
        funnel where the data say little, and the centred form has none where they say much.
        """
        coordinates = self.coordinates
        if (location_scale := coordinates.location_scale) is None:
            return coordinates.log_density(free, params, data), free

        def refine(values: Free, _: None) -> tuple:
            """A prior may depend on the values below it, so each turn settles one more level."""
            location, scale = location_scale(values, params, data)
            return jnp.where(centred, free, location + scale * free), (location, scale)

        turns: PyTree
        values, turns = jax.lax.scan(refine, free, length=len(coordinates.centred_sites))
        location, scale = take_rows(turns, -1)
        log_jacobian = jnp.where(centred, 0, jnp.log(scale).sum())
        other = jnp.where(centred, (free - location) / scale, values)
        return coordinates.log_density(values, params, data) + log_jacobian, other

    def _all_trajectories(
        self, by_point: tuple, by_data_set: tuple, num_steps: Array, centred: Array
    ) -> tuple:
        def trajectory(point: tuple, shared: tuple) -> tuple:
            (free, gradient, velocity, stride, params), (data, factor) = point, shared

            def kick(velocity: Array, gradient: Array) -> Array:
                force = stride * gradient / 2
                return velocity + (force if factor is None else force @ factor)

            def leapfrog(_: Any, state: tuple) -> tuple:
                velocity = kick(state[-1], state[2])
                free = state[0] + stride * (velocity if factor is None else factor @ velocity)
                evaluate = jax.value_and_grad(self._in_form, has_aux=True)
                (log_density, other), gradient = evaluate(free, params, data, centred)
                # Any function of the position serves as the force, and the step stays exact.
                gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
                log_density = log_density.astype(free.dtype)
                return free, log_density, gradient, other, kick(velocity, gradient)

            start = free, jnp.zeros((), free.dtype), gradient, free, velocity
            return jax.lax.fori_loop(0, num_steps, leapfrog, start)

        # One data set at a time, so that a large likelihood needs K copies and not G K.
        of_data_set = jax.vmap(trajectory, (0, None))
        return jax.lax.map(lambda row: of_data_set(*row), (by_point, by_data_set))

    def _at_each_point(self, name: str, data: PyTree, *by_point: PyTree) -> PyTree:
        """Apply the function of `Coordinates` that has this name."""
        function: Callable[..., Any] = getattr(self.coordinates, name)
        if self._is_external:
            num_data_sets, num_points = jax.tree.leaves(by_point)[0].shape[:2]
            with np.errstate(all="ignore"):
                values = [
                    function(*take_rows(take_rows(by_point, row), k), take_rows(data, row))
                    for row in range(num_data_sets)
                    for k in range(num_points)
                ]
            return jax.tree.map(
                lambda leaf: leaf.reshape(num_data_sets, num_points, *leaf.shape[1:]),
                stack_rows(values),
            )

        def mapped(by_point: tuple, data: PyTree) -> PyTree:
            of_data_set = jax.vmap(lambda point, data: function(*point, data), (0, None))
            with pointing_to_external("the density"):
                return jax.lax.map(lambda row: of_data_set(*row), (by_point, data))

        with self._precision():
            if name not in self._programs:
                self._programs[name] = Program(mapped, by_point, data)
            return self._programs[name](by_point, data)

    def unconstrain(self, setting: Setting) -> Float[np.ndarray, "G K F"]:
        """The setting's draws as points of the centred form."""
        return self._at_each_point("unconstrain", setting.data, setting.params).astype(self._dtype)

    def constrain(self, free: Float[np.ndarray, "G K F"], setting: Setting) -> PyTree:
        """Points of the centred form as draws."""
        free = free.astype(self._dtype)
        return self._at_each_point("constrain", setting.data, free, setting.params)

    def _travel(
        self, by_point: tuple, factor: np.ndarray | None, num_steps: int, setting: Setting
    ) -> tuple[Points, Float[np.ndarray, "G K F"]]:
        assert self._trajectories is not None
        by_point, factor = jax.tree.map(lambda x: x.astype(self._dtype), (by_point, factor))
        with self._precision():
            *ends, velocity = self._trajectories(
                (*by_point, setting.params),
                (setting.data, factor),
                np.int32(num_steps),
                np.bool_(setting.centred),
            )
        return _possible(Points(*ends)), velocity

    def evaluate(self, free: Float[np.ndarray, "G K F"], setting: Setting) -> Points:
        """The density and its gradient at these points."""
        free, still = free.astype(self._dtype), np.zeros(free.shape, self._dtype)
        if not self.has_gradient:
            values = self._at_each_point("log_density", setting.data, free, setting.params)
            return _possible(Points(free, values, still, free))
        factor = np.zeros((len(free), *free.shape[2:] * 2)) if self.dense else None
        return self._travel((free, still, still, still), factor, 1, setting)[0]

    @np.errstate(all="ignore")
    def propose(
        self,
        start: Points,
        setting: Setting,
        shape: Shape,
        step: Float[np.ndarray, "G _K"],
        num_steps: int,
        random: np.random.Generator,
        *,
        pulls_in: bool = True,
    ) -> Proposal:
        """Take so many steps from each point. In all, pi / 2 renews a point of a Gaussian.

        Without a gradient, `pulls_in=False` gives a random walk, which knows no centre.
        """
        velocity = random.standard_normal(start.free.shape) * (shape.scale > 0)[:, None]
        scale = shape.scale[:, None]
        if self.has_gradient:
            stride = np.broadcast_to(step[..., None] * scale, velocity.shape)
            by_point = start.free, start.gradient, velocity, stride
            end, last = self._travel(by_point, shape.factor, num_steps, setting)
        elif pulls_in:
            angle = np.minimum(num_steps * step, np.pi / 2)[..., None]
            place = shape.whitened(start.free - shape.centre[:, None])
            shift = (np.cos(angle) - 1) * place + np.sin(angle) * velocity
            end = self.evaluate(start.free + scale * shape.turned(shift), setting)
            last = np.cos(angle) * velocity - np.sin(angle) * place
        else:
            shift = num_steps * step[..., None] * velocity
            end, last = self.evaluate(start.free + scale * shape.turned(shift), setting), velocity
        gain = ((velocity**2).sum(2) - (last.astype(float) ** 2).sum(2)) / 2
        return Proposal(end, velocity, chance_of_moving(start, end, gain))


def _possible(points: Points) -> Points:
    is_finite = np.isfinite(points.log_density) & np.isfinite(points.free).all(2)
    return points._replace(
        log_density=np.where(is_finite, points.log_density, -np.inf).astype(float)
    )


@np.errstate(all="ignore")
def chance_of_moving(
    start: Points, end: Points, log_factor: Float[np.ndarray, "G K"]
) -> Float[np.ndarray, "G K"]:
    """Metropolis's rule. A point without a density stays put, since none could come back to it."""
    log_ratio = end.log_density - start.log_density + log_factor
    return np.where(np.isfinite(log_ratio), np.exp(log_ratio.clip(max=0)), 0)
