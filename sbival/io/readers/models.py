"""Reading a table of model probabilities or evidences, with the true model of each row."""

import pathlib
from typing import Any

from sbival.core.types import Path
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED
from sbival.io.readers.discovery import find_file, reader_of
from sbival.io.readers.predictions import read_predictions

_EXPECTED = "{}, with p_0, p_1... or log_evidence_0, log_evidence_1..., or with names for numbers"


def read_models(
    path: pathlib.Path, truth: str, data: Path | None
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Arguments for `check_model_probabilities`, and notes. The column `truth` has the models."""
    form, models, values, notes, names, _ = read_predictions(
        path,
        columns={"y": truth},
        interval_level=None,
        forms=("probabilities", "logits"),
        expected=_EXPECTED.format(truth),
    )
    given = {"log_evidence" if form == "logits" else "probabilities": values}
    if data is not None:
        stored = reader_of(file := find_file(data)).read_rows(file)
        if stored.num_rows != len(models):
            raise BadFile(
                file.path,
                f"it has {stored.num_rows:,} rows, but {path} has {len(models):,}. Give each "
                "simulation's data, in the same order.",
            )
        given["data"], notes = stored.arrays.get(UNNAMED, stored.arrays), (*notes, *stored.notes)
    return given | {"true_models": models, "names": names}, notes
