"""A batch config: its shape, its problems all at once, and the request that it makes for each model."""

import contextlib
import glob
import os
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from splitcheck.batch.options import Options, Request
from splitcheck.batch.yaml_text import Document, Location, read_yaml
from splitcheck.errors import UsageError, suggestion
from splitcheck.gate.limits import Many, Section, Text
from splitcheck.toolchain.settings import check_setting, check_settings

VERSION = 1
_ANCHOR_KEYS = ("x_", ".")


class Entry(Options):
    path: Text
    """A .pt2 file or a glob, relative to the config."""


class Config(Section):
    version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION
    defaults: Options = Options()
    """What every model starts from. A model's own mappings, such as `gate`, override these key by key."""
    models: Annotated[
        Many[Annotated[Entry, BeforeValidator(lambda entry: {"path": entry} if isinstance(entry, str) else entry)]],
        Field(min_length=1),
    ]


def read_config(path: Path, overrides: dict[str, Any], **how: Any) -> list[Request]:
    """`overrides` come from the command line, and win over the file. `how` is as for `Options.request`."""
    document = read_yaml(path)
    data = document.data
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if not key.startswith(_ANCHOR_KEYS)}
    config = None
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        for problem in error.errors():
            document.complain(problem["loc"], describe(problem, Config))
    for location, section in _sections(data):
        _check_section(document, location, section, path.parent)
    if config is None or document.problems:
        raise UsageError("\n".join(f"{path}:{line}: {message}" for line, message in sorted(set(document.problems))))
    named = {_anchored(entry.path, path.parent) for entry in config.models}
    requests = []
    for entry in config.models:
        layers = [_from_config(each, path.parent) for each in (config.defaults, entry)]
        options = Options.model_validate(_merged(*layers, overrides))
        own = _anchored(entry.path, path.parent)
        # A file with an entry of its own is left out of the globs, so that the entry overrides them.
        requests += [
            options.request(each, **how)
            for each in _matches(entry.path, path.parent)
            if each == own or each not in named
        ]
    return requests


def describe(problem: ErrorDetails, root: type[BaseModel]) -> str:
    """A validation error in the user's terms."""
    keys = [part for part in problem["loc"] if isinstance(part, str)]
    name = keys[-1] if keys else "the file"
    match problem["type"]:
        case "extra_forbidden":
            return f"Unknown key '{name}'.{suggestion(name, _keys_at(root, keys[:-1]))}"
        case "missing":
            return f"'{name}' is missing."
        case "value_error":
            return str(problem["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"{name} must be a mapping of keys to values, such as `key: value`."
        case "less_than_equal" if name == "version":
            return f"This splitcheck reads config versions up to {VERSION}. Upgrade it."
    return f"{name}: {problem['msg'].partition(', unable')[0]}, not {str(problem['input'])[:60]!r}."


def json_schema() -> dict[str, Any]:
    """For editors. It also allows a single value for a list, and a bare path for a model."""

    def loosen(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        schema = {key: loosen(value) for key, value in schema.items() if key != "title"}
        if schema.get("type") == "array" and "items" in schema:
            item = schema.pop("items")
            item = {"anyOf": [item, {"type": "string"}]} if item.get("$ref", "").endswith("/Entry") else item
            schema["anyOf"] = [{"type": schema.pop("type"), "items": item}, item]
        return schema

    schema: dict[str, Any] = loosen(Config.model_json_schema())
    for model in ("Options", "Entry"):
        schema["$defs"][model]["properties"]["compute_capability"]["anyOf"].append({"type": "number"})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "patternProperties": {r"^(x[-_]|\.)": {}},
        **schema,
    }


def _keys_at(model: type[BaseModel], keys: list[str]) -> list[str]:
    for key in keys:
        inner: Any = model.model_fields[key].annotation
        while typing.get_args(inner):
            inner = typing.get_args(inner)[0]
        model = inner
    return list(model.model_fields)


def _sections(data: Any) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Whatever can be made out of the defaults and the entries, valid or not."""
    data = data if isinstance(data, dict) else {}
    models = data.get("models")
    entries = (
        [(("models", index), each) for index, each in enumerate(models)]
        if isinstance(models, list)
        else [(("models",), models)]
    )
    for location, section in [(("defaults",), data.get("defaults")), *entries]:
        if isinstance(section, dict):
            yield location, section
        elif isinstance(section, str) and location[0] == "models":
            yield location, {"path": section}


def _check_section(document: Document, at: Location, section: dict[str, Any], folder: Path) -> None:
    settings, pattern = section.get("settings"), section.get("path")
    for name, value in settings.items() if isinstance(settings, dict) else ():
        try:
            check_setting(name, value)
        except UsageError as error:
            document.complain((*at, "settings", name), str(error))
    if isinstance(pattern, str) and pattern and not _matches(pattern, folder):
        document.complain(
            (*at, "path"), f"'{pattern}' matches no file. Paths are relative to the config, in {folder}/."
        )


def _anchored(path: str, folder: Path) -> str:
    """`link/..` is not where the link is, so `..` is cancelled only where that names the same file."""
    joined = folder / _as_path(path)
    plain = os.path.normpath(joined)
    return plain if os.path.realpath(plain) == os.path.realpath(joined) else str(joined)


def _as_path(typed: str) -> Path:
    return Path(typed.replace("\\", "/")).expanduser()


def _matches(pattern: str, folder: Path) -> list[str]:
    """A plain path stands even where it is missing: that is the model's error, not the config's."""
    with contextlib.suppress(OSError):
        if not glob.has_magic(pattern) or Path(_anchored(pattern, folder)).exists():
            return [_anchored(pattern, folder)]
    found = glob.glob(str(_as_path(pattern)), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(_anchored(each, folder) for each in found if not (folder / each).is_dir())


def _from_config(options: Options, folder: Path) -> dict[str, Any]:
    """The keys that were set, with settings checked and paths made to work from here."""
    layer = options.model_dump(exclude_unset=True, exclude={"path"})
    layer["settings"] = check_settings(options.settings)
    for section, key in ((layer, "inputs"), (layer, "onnx"), (layer.get("gate", {}), "baseline")):
        if section.get(key):
            section[key] = _anchored(section[key], folder)
    if options.images:
        layer["images"] = [_anchored(each, folder) for each in options.images]
    beside = {name: name if name.endswith(".py") else f"{name}.py" for name in options.imports}
    layer["imports"] = [
        _anchored(file, folder) if file == name or (folder / file).is_file() else name for name, file in beside.items()
    ]
    return layer


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            merged[key] = list(dict.fromkeys(merged.get(key, []) + value)) if key == "imports" else value
    return merged
