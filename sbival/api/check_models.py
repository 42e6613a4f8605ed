"""`sbival.check_model_probabilities`: a verdict on posterior probabilities of models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import special

from sbival.core import inputs
from sbival.core.columns import finite_rows, named_leaves
from sbival.core.padding import filled, read_data
from sbival.core.types import PyTree, Seed
from sbival.diagnostics.criteria import Criteria
from sbival.explain.models import ModelRows, judge_models
from sbival.predictive import arrays
from sbival.predictive.classes import arranged
from sbival.results.models import ModelReport


def check_model_probabilities(
    probabilities: Any = None,
    true_models: Any = None,
    *,
    log_evidence: Any = None,
    prior: ArrayLike | Mapping[str, float] | None = None,
    data: PyTree = None,
    names: Sequence[str] | None = None,
    embedding: Callable[[PyTree], Any] | ArrayLike | None = None,
    level: float = 0.01,
    max_failed: float = 0.01,
    seed: Seed = 0,
) -> ModelReport:
    """Judge posterior probabilities of M models, or their evidences, against the true models.

    For each simulation, draw a model from the prior over the models, and then data from that model.

    Args:
        probabilities: Each model's posterior probability: [N, M], a dict or a DataFrame with a
            column for each name, or [N] for the second of two. A row with NaN counts as failed.
        true_models: The model that made each data set: [N] numbers from 0 or names, or one-hot.
        log_evidence: In place of `probabilities`, each model's log evidence in the same form. For
            two models, [N] is the log Bayes factor in favour of the second.
        prior: The prior probabilities [M] that your inference assumes; equal by default. They turn
            evidences into probabilities, and tell a wrong prior from a wrong evidence.
        data: Each simulation's data, as for `check`. Without it, probabilities that ignore the data
            cannot be caught.
        names: The models' names, in the order of the columns.
        embedding: Your own summaries of the data: f(data), a torch module, or an array [N, ...].
        level: The chance that right probabilities fail.
        max_failed: The share of simulations that may fail before a pass is "inconclusive".
        seed: An int or a JAX key, for the redraws of the true models.

    Returns:
        A `ModelReport`, whose `verdict` is "pass", "fail" or "inconclusive". Print it for a
        summary, and `plot()` it for each model's reliability.

    Raises:
        TypeError: If `true_models` is missing, or both or neither of the other two are given.
        ValueError: If the shapes disagree, a row of probabilities or `prior` does not sum to 1, a
            true model is not among the columns, or no row is usable.

    Example:
        >>> random = np.random.default_rng(0)
        >>> models = random.integers(2, size=500)
        >>> y = random.normal(models)  # The two models have the means 0 and 1.
        >>> evidence = -((y[:, None] - [0, 1]) ** 2) / 2
        >>> for z in (evidence, 3 * evidence):
        ...     print(sbival.check_model_probabilities(true_models=models, log_evidence=z).verdict)
        pass
        fail
    """
    criteria = Criteria(seed=seed, level=level, embedding=embedding, max_failed=max_failed)
    if log_evidence is not None and true_models is None:
        probabilities, true_models = None, probabilities  # The models were the only positional one.
    if true_models is None or (probabilities is None) == (log_evidence is None):
        raise TypeError(
            "Give the true models, and either probabilities or log_evidence: "
            "check_model_probabilities(probabilities, true_models), or "
            "check_model_probabilities(true_models=true_models, log_evidence=log_evidence)."
        )
    has_logs = log_evidence is not None
    table, names = _table(
        "log_evidence" if has_logs else "probabilities",
        log_evidence if has_logs else probabilities,
        names,
        has_logs,
    )
    is_text = np.asarray(true_models).dtype.kind in "OUST"
    if is_text and names is None:
        raise ValueError("true_models holds names. Give names=, with the name of each column.")
    rows = arranged(
        table, true_models, logits=False, class_axis=1, classes=names if is_text else None
    )
    names = tuple(names or (f"model {k}" for k in range(table.shape[1])))
    stated = None if prior is None else _prior(prior, names)
    criteria.require_embedding_of(len(table))

    # An evidence of 0 rules a model out, but some model must remain.
    usable = np.isfinite(table.max(1) if has_logs else table.sum(1))
    data, padding = (None, None) if data is None else read_data("data", data)
    for name, leaf in named_leaves(data, "data").items():
        if leaf.shape[:1] != table.shape[:1]:
            raise ValueError(
                f"{name} has shape {leaf.shape}, but there are {len(table):,} simulations. "
                "Data needs one row for each."
            )
    usable &= finite_rows(filled(data, padding), len(table))
    if not usable.any():
        raise ValueError("Every simulation has NaN or infinity, in its data or for some model.")
    table = table if usable.all() else table[usable]
    with np.errstate(divide="ignore"):
        logs = (
            special.log_softmax(table + np.log(1 if stated is None else stated), axis=1)
            if has_logs
            else None
        )
    probs = arrays.class_scores(table, logits=False) if logs is None else np.exp(logs)
    labels = rows.labels[usable].astype(int)
    data = data if jax.tree.leaves(data) else None
    return judge_models(
        ModelRows(probs, logs, labels, usable, names, stated, data, padding), criteria
    )


def _table(
    what: str, given: Any, names: Sequence[str] | None, has_logs: bool
) -> tuple[Float[np.ndarray, "N M"], tuple[str, ...] | None]:
    """A column for each model, and their names if they have any."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        if names is not None and set(names) != set(given.keys()):
            raise ValueError(f"names is {list(names)}, but {what} has {list(given.keys())}.")
        names = list(given.keys()) if names is None else names
        given = np.column_stack([inputs.numeric_array(what, given[name]) for name in names])
    table = np.asarray(arrays.real_array(what, given), float)
    if table.shape[1:] in ((), (1,)) and table.ndim:
        table = np.column_stack([0 * table.clip(0, 0) if has_logs else 1 - table, table])
    if table.ndim != 2:
        raise ValueError(
            f"{what} has shape {table.shape}, but needs a column for each model, [N, M]."
        )
    if names is not None and (
        isinstance(names, str) or not len(set(names)) == len(names) == table.shape[1]
    ):
        raise ValueError(f"names is {names!r}, but must list {table.shape[1]} different names.")
    return table, None if names is None else tuple(map(str, names))


def _prior(prior: Any, names: tuple[str, ...]) -> Float[np.ndarray, " M"]:
    if isinstance(prior, Mapping) and set(prior) == set(names):
        prior = [prior[name] for name in names]
    values = np.asarray(list(prior) if isinstance(prior, Mapping) else prior)
    is_valid = values.dtype.kind in "iuf" and values.shape == (len(names),)
    if not (is_valid and (values >= 0).all() and abs(values.sum() - 1) < 0.02):
        raise ValueError(
            f"prior is {prior!r}, but must be a probability for each of the {len(names)} models, "
            "with a sum of 1."
        )
    return values / values.sum()
