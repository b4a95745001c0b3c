"""Writing and reading the versioned JSON files: baselines and reports."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from splitcheck.errors import SplitcheckError

T = TypeVar("T")


def json_text(data: Any, sort_keys: bool = False) -> str:
    """The data as JSON. That has no infinity or NaN, so those are written as strings."""
    return json.dumps(json.loads(json.dumps(data), parse_constant=str), indent=1, sort_keys=sort_keys) + "\n"


def read_versioned(path: Path, shape: type[T], version_key: str, newest: int, error_type: type[SplitcheckError]) -> T:
    kind = "baseline" if version_key.startswith("baseline") else "JSON report"
    way_out = "Restore it, or delete it and write it again."
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise error_type(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise error_type(f"The {kind} {path} is not JSON ({error}). {way_out}") from error
    version = data.get(version_key) if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise error_type(f"{path} is not a splitcheck {kind}: it has no {version_key}. Check the path.")
    if version > newest:
        raise error_type(
            f"{path} has {version_key} {version}, and this splitcheck reads up to {newest}. Upgrade splitcheck."
        )
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise error_type(f"The {kind} {path} is damaged at {where}: {first['msg']}. {way_out}") from error
