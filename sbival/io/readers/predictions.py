"""Reading a table of predictions. The names of its columns decide its form."""

import dataclasses
import pathlib
import re
from collections.abc import Mapping

import numpy as np

from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.tables.cells import Table, read_table
from sbival.predictive.verdict import Form, Predictions

_NAMES = {
    "y": ("y", "y_true", "target", "label", "observed"),
    "mean": ("mean", "pred_mean"),
    "sd": ("sd", "std", "pred_std"),
    "lower": ("lower",),
    "upper": ("upper",),
    "p": ("p", "prob", "probability"),
    "logit": ("logit",),
}
_LOGIT = r"(?:logit|log[_ .]?evidence)"  # A log evidence is the logit of a model.
_NUMBERED = {
    "samples": r"(?:sample|draw)[_ .]?(\d+)",
    "quantiles": r"(?:q|quantile)?[_ ]?(0?[.,]\d+|[\d.,]+ ?%)",
    "probabilities": r"(?:p|prob|probability)[_ .]?(\d+)",
    "logits": rf"{_LOGIT}[_ .]?(\d+)",
}
_NAMED = {"p": r"(?:p|prob|probability)[_ .](.+)", "logit": rf"{_LOGIT}[_ .](.+)"}
_SINGLE: dict[Form, tuple[str, ...]] = {
    "gaussian": ("mean", "sd"),
    "interval": ("lower", "upper"),
    "probabilities": ("p",),
    "logits": ("logit",),
}
_FULLEST_FIRST: tuple[Form, ...] = ("samples", "quantiles", *_SINGLE)
_EXPECTED = (
    "y, with one of: sample_0, sample_1...; q0.05, q0.5...; mean and sd; lower and upper; p, or "
    "p_0, p_1...; logit, or logit_0, logit_1.... Rename them, or map them as in --columns y=price "
    "mean=estimate sd=error"
)


def read_predictions(
    path: pathlib.Path,
    *,
    columns: Mapping[str, str],
    interval_level: float | None,
    forms: tuple[Form, ...] = _FULLEST_FIRST,
    expected: str = _EXPECTED,
) -> Predictions:
    """Read the most informative of these `forms` that the table holds.

    `columns` maps expected names, such as y, to the names that the table uses. `expected` lists
    the columns, for an error.
    """
    table = _renamed(read_table(path), columns)
    target, names = _single(table, "y"), None
    if target and table.is_text(target, words=("null", "none")):  # Classes have such names too.
        table, names = _with_class_numbers(table, target)
    for form in forms:
        numbered = _numbered(table, form)
        single = [_single(table, role) for role in _SINGLE.get(form, ())]
        used = list(numbered.values()) or (single if all(single) else [])
        if target and used:
            break
    else:
        raise BadFile(
            path,
            f"its columns are {listed(table.frame, 12)}, but it needs {expected}.",
        )
    y, *arrays = (_checked_numbers(table, column, form) for column in [target, *used])
    values: object = arrays[0]
    if form == "samples":
        values = np.stack(arrays)
    elif form == "quantiles":
        values = dict(zip(numbered, arrays, strict=True))
    elif form == "gaussian":
        table.refuse(used[1], arrays[1] <= 0, "an sd must be above 0")
        values = arrays
    elif form == "interval":
        if interval_level is None:
            raise BadFile(path, "intervals need their promised coverage, as --interval-level 0.9.")
        values = (*arrays, interval_level)
    elif numbered:
        if list(numbered) != list(range(max(2, len(numbered)))):
            raise BadFile(
                path,
                f"it has the classes {listed(used)}, but needs a column for each, counted from 0 "
                "as the labels are. Call a lone column for class 1 p or logit.",
            )
        values = np.stack(arrays, axis=1)
    unused = [column for column in table.frame if column not in (target, *used)]
    note = f"The target is {target}, and the prediction {listed(used, 4)}."
    note += f" Unused: {listed(unused)}." * bool(unused)
    return Predictions(form, y, values, (*table.notes, note), names)


def _with_class_numbers(table: Table, target: str) -> tuple[Table, tuple[str, ...] | None]:
    """Number the labels, and the columns that are named for them, such as p_cat and p_dog."""
    cells = table.frame[target].astype("string").str.strip()
    labels = cells.str.casefold()
    for prefix, pattern in _NAMED.items():
        matches = filter(None, (re.fullmatch(pattern, column, re.I) for column in table.frame))
        columns = {match[0]: match[1].strip() for match in matches}
        numbers = {name.casefold(): number for number, name in enumerate(columns.values())}
        if len(numbers) < 2 or not labels.isin(numbers).any():
            continue
        if len(numbers) < len(columns):
            raise BadFile(table.path, f"two of {listed(columns)} mean the same. Remove one.")
        table.refuse(target, ~labels.isin(numbers), f"needs one of {listed(columns.values())}")
        for column in columns:  # An error must name the column as the file has it.
            _checked_numbers(table, column, "probabilities")
        frame = table.frame.rename(columns={old: f"{prefix}_{k}" for k, old in enumerate(columns)})
        frame[target] = labels.map(numbers).astype(float)
        note = f"The classes are numbered in the order {listed(columns.values(), 20)}."
        return dataclasses.replace(table, frame=frame, notes=(*table.notes, note)), (
            *columns.values(),
        )
    hint = "needs a number, or a class with a column of its own, such as p_cat beside p_dog"
    table.refuse(target, cells.notna(), hint)
    return table, None


def _renamed(table: Table, columns: Mapping[str, str]) -> Table:
    """Rename columns as `columns` says, and set aside others that could have the same role."""
    renames, displaced = {}, []
    for role, name in columns.items():
        matches = [name] if name in table.frame else table.named([name.lower()])
        if len(matches) != 1:
            raise BadFile(table.path, f"it has no column {name!r}, only {listed(table.frame, 12)}.")
        renames[matches[0]] = role
        displaced += table.named(next((n for n in _NAMES.values() if role in n), [role.lower()]))
    renames = {name: f"{name} (the table's)" for name in displaced} | renames
    return dataclasses.replace(table, frame=table.frame.rename(columns=renames))


def _single(table: Table, role: str) -> str:
    """Return the name of the column with this role, or "" if there is none."""
    if len(names := table.named(_NAMES[role])) > 1:
        choice = f"--columns {role}={names[0]}"
        raise BadFile(table.path, f"{listed(names)} could each be {role}. Choose: {choice}.")
    return names[0] if names else ""


def _numbered(table: Table, form: Form) -> dict[float, str]:
    """Return the columns of this form by their number or quantile level, in ascending order."""
    columns: dict[float, str] = {}
    for column in table.frame if form in _NUMBERED else ():
        if match := re.fullmatch(_NUMBERED[form], column, re.I):
            number = float(match[1].replace(",", ".").replace("%", "e-2").replace(" ", ""))
            if (earlier := columns.setdefault(number, column)) != column:
                raise BadFile(table.path, f"{earlier} and {column} mean the same. Remove one.")
    return dict(sorted(columns.items()))


def _checked_numbers(table: Table, column: str, form: Form) -> np.ndarray:
    values = table.numbers(column)
    # An interval may be unbounded on one side.
    unusable = np.isnan(values) if form == "interval" else ~np.isfinite(values)
    table.refuse(column, unusable, "needs a finite number. Fill or remove such rows")
    return values
