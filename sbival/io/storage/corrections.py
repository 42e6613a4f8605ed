"""Saving and loading a correction."""

import dataclasses
import pathlib
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from sbival.core.columns import named_leaves
from sbival.core.corrections import CorrectionFacts
from sbival.core.types import Path
from sbival.io.storage import archive
from sbival.stats.correction.steps import Steps


def write_correction(facts: CorrectionFacts, steps: Steps | None, path: Path) -> None:
    """Write it, atomically, to exactly this path. Each array has its field's name."""
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(steps).items()}
    header = {"facts": dataclasses.asdict(facts)}
    archive.write_archive(pathlib.Path(path), "correction", header, arrays)


def read_correction(path: Path) -> tuple[CorrectionFacts, Steps | None]:
    """What `write_correction` wrote."""
    return archive.read_archive(pathlib.Path(path), "correction", _build)


def _build(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[CorrectionFacts, Steps | None]:
    def record(kind: Any, prefix: str) -> Any:
        return kind(
            *(
                record(hint, f"{prefix}{name}.")
                if hasattr(hint, "_fields")
                else arrays[prefix + name]
                for name, hint in typing.get_type_hints(kind).items()
            )
        )

    facts = archive.as_type(header["facts"], CorrectionFacts, "facts")
    return facts, record(Steps, "") if facts.outcome == "corrects" else None
