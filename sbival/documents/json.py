"""A document as values that `json.dump` accepts, also with `allow_nan=False`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from sbival.documents.model import BULKY, Document


def as_json(document: Document) -> dict[str, Any]:
    """Return the format's name and version, the data, and "passed" if there is a verdict."""
    header = {"format": document.format, "format_version": document.format_version}
    passed = {"passed": document.verdict == "pass"} if document.verdict else {}
    return header | _json_values(document.data) | passed | _json_values(document.derived())


def _json_values(value: Any) -> Any:
    """Convert to dicts, lists and scalars, with None for a number that is not finite."""
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value) if field.metadata != BULKY)
        value = {name: getattr(value, name) for name in names}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_values(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
