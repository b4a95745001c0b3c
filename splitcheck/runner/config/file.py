"""A batch config: its shape, its problems all at once, and the request that it makes for each model."""

import contextlib
import functools
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from splitcheck.core.fields import Many, Section, Text, describe
from splitcheck.core.jobs import Options, Toolchains
from splitcheck.errors import UsageError
from splitcheck.gate.limits import Limits
from splitcheck.runner.config.yaml_text import Document, KeyPath, read_yaml
from splitcheck.runner.request import Request, make_requests
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.settings import check_setting

VERSION = 1
_ANCHOR_KEYS = ("x_", ".")


class Defaults(Options, Toolchains):
    """What can be set for a model."""

    gate: Limits = Limits()


class Entry(Defaults):
    path: Text
    """A .pt2 file or a glob, relative to the config."""


class Config(Section):
    version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION
    defaults: Defaults = Defaults()
    """What every model starts from. A model's own mappings, such as `gate`, override these key by key."""
    models: Annotated[
        Many[Annotated[Entry, BeforeValidator(lambda entry: {"path": entry} if isinstance(entry, str) else entry)]],
        Field(min_length=1),
    ]


def read_config(path: Path, overrides: dict[str, Any]) -> list[Request]:
    """The requests of a config. `overrides` come from the command line, and win over the file."""
    config = _validated(path, overrides)
    folder = path.parent
    named = {_anchored(entry.path, folder) for entry in config.models}
    requests = []
    for entry in config.models:
        asked = _merged(_layer(config.defaults, folder), _layer(entry, folder), overrides)
        own = _anchored(entry.path, folder)
        # A file with an entry of its own is left out of the globs, so that the entry overrides them.
        files = [match for match in _matches(entry.path, folder) if match == own or match not in named]
        requests += [request for file in files for request in make_requests(file, asked)]
    return requests


def _validated(path: Path, overrides: dict[str, Any]) -> Config:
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
    sections = list(_sections(data))
    # Settings differ between releases. Where several may answer, each checks its own when the requests are made.
    names_releases = "releases" in overrides or any("releases" in section for _, section in sections)
    for place, section in sections:
        if not names_releases and locate().has_policies:
            _check_settings(document, place, section.get("settings"))
        if isinstance(pattern := section.get("path"), str) and pattern and not _matches(pattern, path.parent):
            message = f"'{pattern}' matches no file. Paths are relative to the config, in {path.parent}/."
            document.complain((*place, "path"), message)
    if config is None or document.problems:
        raise UsageError("\n".join(f"{path}:{line}: {message}" for line, message in sorted(set(document.problems))))
    return config


def _sections(data: Any) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Whatever can be made out of the defaults and the entries, valid or not."""
    if not isinstance(data, dict):
        data = {}
    models = data.get("models")
    entries: list[tuple[KeyPath, Any]] = [(("models",), models)]
    if isinstance(models, list):
        entries = [(("models", index), entry) for index, entry in enumerate(models)]
    for place, section in [(("defaults",), data.get("defaults")), *entries]:
        if isinstance(section, dict):
            yield place, section
        elif isinstance(section, str) and place[0] == "models":
            yield place, {"path": section}


def _check_settings(document: Document, at: KeyPath, settings: Any) -> None:
    if not isinstance(settings, dict):
        return
    for name, value in settings.items():
        try:
            check_setting(name, value, locate())
        except UsageError as error:
            document.complain((*at, "settings", name), str(error))


def _anchored(path: str, folder: Path) -> str:
    """A config's path as seen from here. `..` is cancelled only where that names the same file, as links may not."""
    joined = folder / _as_path(path)
    plain = os.path.normpath(joined)
    if os.path.realpath(plain) == os.path.realpath(joined):
        return plain
    return str(joined)


def _as_path(typed: str) -> Path:
    return Path(typed.replace("\\", "/")).expanduser()


def _matches(pattern: str, folder: Path) -> list[str]:
    """The files of a glob. A plain path stands even where it is missing: that is the model's error."""
    with contextlib.suppress(OSError):
        if not glob.has_magic(pattern) or Path(_anchored(pattern, folder)).exists():
            return [_anchored(pattern, folder)]
    found = glob.glob(str(_as_path(pattern)), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(_anchored(match, folder) for match in found if not (folder / match).is_dir())


def _layer(options: Defaults, folder: Path) -> dict[str, Any]:
    """The keys that were set, with paths made to work from here."""
    anchored = functools.partial(_anchored, folder=folder)
    layer = options.with_paths(anchored) | {"gate": options.gate.with_paths(anchored)}
    layer.pop("path", None)
    layer["imports"] = [_import_from(folder, name) for name in options.imports]
    return layer


def _import_from(folder: Path, name: str) -> str:
    """A module that lies beside the config is named by its path."""
    if name.endswith(".py"):
        return _anchored(name, folder)
    if (folder / f"{name}.py").is_file():
        return _anchored(f"{name}.py", folder)
    return name


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            if key == "imports":
                merged[key] = list(dict.fromkeys(merged.get(key, []) + value))
            else:
                merged[key] = value
    return merged
