"""Which quantities are ranked, and evaluating those that the user wrote."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sbival.core import inputs
from sbival.core.columns import column_names, named_leaves, stack_rows, take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External, marked_like, pointing_to_external
from sbival.core.records import Kind
from sbival.core.types import PyTree, Quantity
from sbival.diagnostics.criteria import Criteria
from sbival.stats.blocks import keeping_precision


class Column(NamedTuple):
    """One tested scalar.

    Attributes:
        name: What the report calls it. Users choose most names, so no test depends on one.
        family: The columns of one kind and family share that family's part of the level.
        kind: Where it comes from.
        pair: For a feature of two parameters, their names.
    """

    name: str
    family: str
    kind: Kind
    pair: tuple[str, ...] = ()

    @property
    def built_in(self) -> str | None:
        """The family, such as "hpd", if sbival defines it and not the user."""
        return self.family if self.kind in ("density", "joint") else None


def place_of(built_in: str, columns: Sequence[Column]) -> int | None:
    """The index of the first column of this built-in family, if there is one."""
    return next((q for q, column in enumerate(columns) if column.built_in == built_in), None)


class NamedQuantity(NamedTuple):
    """A function of the parameters and the data, to rank beside the parameters.

    There is no `function` for the density whose values the run holds.
    """

    name: str
    function: Quantity | None
    kind: Kind
    scalar: bool = False
    signature: str = "f(params, data)"

    @property
    def is_traced(self) -> bool:
        """Whether JAX evaluates it."""
        return self.function is not None and not isinstance(self.function, External)


def chosen_quantities(
    criteria: Criteria, log_likelihood: Quantity | None, holds_density: bool
) -> list[NamedQuantity]:
    """The log-likelihood, the density that the run may hold, and whatever else was asked for."""
    quantities = [NamedQuantity(name, f, "user") for name, f in (criteria.quantities or {}).items()]
    if log_likelihood is not None:
        quantities.append(NamedQuantity("log_likelihood", log_likelihood, "density", scalar=True))
    if criteria.pointwise:
        option = criteria.pointwise
        terms = option if callable(option) else getattr(log_likelihood, "pointwise", None)
        if terms is None:
            raise ValueError(
                "pointwise=True needs a NumPyro model. Pass pointwise=f, where f(params, data) "
                "returns the log-likelihood of each observation."
            )
        quantities.append(NamedQuantity("pointwise", terms, "density"))
    if (density := criteria.log_density) is not None:
        surprise = marked_like(density, lambda params, data: -density(params, data))
        quantities.append(NamedQuantity("hpd", surprise, "density", scalar=True))
    elif holds_density:
        quantities.append(NamedQuantity("hpd", None, "density", scalar=True))
    elif criteria.accepted_overconfidence is not None:
        raise ValueError(
            "A tolerance for the coverage needs the sampler's density, and there is none. Give "
            "log_density=, or state a tolerance in 'bias' and 'spread'."
        )
    return quantities


class Evaluator:
    """Evaluates the quantities on blocks of candidates, all the JAX ones in one program."""

    def __init__(self, quantities: list[NamedQuantity], candidates: PyTree, data: PyTree) -> None:
        self._quantities = quantities
        self._program = None
        if any(quantity.is_traced for quantity in quantities):
            with keeping_precision((candidates, data)):
                self._program = Program(self._traced, candidates, data)

    def _traced(self, candidates: PyTree, data: PyTree) -> list[PyTree]:
        def value_of(quantity: NamedQuantity, params: PyTree, data: PyTree) -> PyTree:
            with pointing_to_external(f"the quantity {quantity.name!r}"):
                value = _call(quantity, params, data)
            return jax.tree.map(jnp.asarray, value)

        def one_candidate(params: PyTree, data: PyTree) -> list[PyTree]:
            return [value_of(q, params, data) if q.is_traced else None for q in self._quantities]

        # Simulations take turns, so that a large likelihood is in memory K times and not B * K.
        one_simulation = jax.vmap(one_candidate, (0, None))
        return jax.lax.map(lambda row: one_simulation(*row), (candidates, data))

    def __call__(
        self, candidates: PyTree, data: PyTree, usable: np.ndarray, held: np.ndarray | None = None
    ) -> list[PyTree]:
        """Each quantity's leaves [B, K, ...]. `held` has the density that the run stores."""
        values: list[PyTree] = [None] * len(self._quantities)
        if self._program is not None:
            with keeping_precision((candidates, data)):
                values = self._program(candidates, data)
        for place, quantity in enumerate(self._quantities):
            if quantity.function is None:
                values[place] = held
            elif not quantity.is_traced:
                values[place] = _on_host(quantity, candidates, data, usable)
        return values


def _call(quantity: NamedQuantity, params: PyTree, data: PyTree) -> PyTree:
    assert quantity.function is not None
    try:
        value = quantity.function(params, data)
    except Exception as error:
        needs_data = data is None and "data" in quantity.signature
        missing = " It got data=None: pass data= to check." if needs_data else ""
        error.add_note(
            f"Raised by the quantity {quantity.name!r}, called as {quantity.signature}.{missing}"
        )
        raise
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(value)]
    if not shapes:
        raise ValueError(
            f"The quantity {quantity.name!r} returned {value!r}; it must return numbers."
        )
    inputs.refuse_complex(f"The quantity {quantity.name!r}", value)
    if quantity.scalar and shapes != [()]:
        raise ValueError(
            f"The function behind {quantity.name!r} returned shape {', '.join(map(str, shapes))}, "
            "but must return one number. Sum its terms; pointwise= ranks each observation's."
        )
    return value


def _on_host(
    quantity: NamedQuantity, candidates: PyTree, data: PyTree, usable: np.ndarray
) -> PyTree:
    def one_simulation(row: int) -> PyTree:
        params, data_set = take_rows((candidates, data), row)
        count = len(jax.tree.leaves(params)[0])
        return stack_rows([_call(quantity, take_rows(params, k), data_set) for k in range(count)])

    results = {row: one_simulation(int(row)) for row in np.flatnonzero(usable)}
    filler = next(iter(results.values()))
    return stack_rows([results.get(row, filler) for row in np.arange(len(usable))])


def name_columns(
    candidates: PyTree, quantities: list[NamedQuantity], values: list[PyTree]
) -> list[Column]:
    """A column for each scalar of the parameters, and then for each scalar of the quantities."""
    columns = [Column(name, "", "parameter") for name in scalar_names(candidates, 2)]
    taken = {column.name for column in columns}
    if len(taken) < len(columns):
        raise ValueError("One parameter's name equals an element of another's. Rename it.")
    for quantity, value in zip(quantities, values, strict=True):
        for name in scalar_names({quantity.name: value}, 2):
            if name in taken and quantity.kind == "user":
                raise ValueError(f"The quantity {name!r} has a parameter's name. Rename it.")
            columns.append(Column(_unique(name, taken), quantity.name, quantity.kind))
            taken.add(columns[-1].name)
    return columns


def built_in_column(name: str, given: list[Column]) -> Column:
    """The column of a quantity that a diagnostic makes up. It is a family of its own."""
    return Column(_unique(name, {column.name for column in given}), name, "joint")


def scalar_names(tree: PyTree, leading: int = 1) -> list[str]:
    """The name of each scalar in leaves that have so many axes before those of the parameter."""
    shapes = {name: leaf.shape[leading:] for name, leaf in named_leaves(tree).items()}
    return [scalar for name, shape in shapes.items() for scalar in column_names(name, shape)]


def _unique(name: str, taken: set[str]) -> str:
    """A built-in name gives way to a parameter or a user's quantity of that name."""
    return f"{name} (built in)" if name in taken else name
