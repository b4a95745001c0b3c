"""The recipe that `fix` stores in its file. Plain `torch.export.load` ignores it."""

import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from splitcheck.core.fields import ByName, Section
from splitcheck.core.jobs import GivenRange
from splitcheck.core.zip_files import MOST_DIRECTORY_BYTES, directory_bytes
from splitcheck.errors import UsageError

VERSION = 1
MEMBER = "extra/splitcheck_recipe.json"
_MOST_BYTES = 2**20
_NAMES_A_FILE = re.compile(r"(path|dir|file)$")


class StoredRecipe(Section):
    """It comes from a file that anyone may have written. So it is plain data, and names no file and no module."""

    recipe_version: Annotated[int, Field(ge=1, le=VERSION)]
    settings: ByName[Any] = Field(default_factory=dict)
    device: Literal["cuda"] | None = None
    ranges: ByName[GivenRange] = Field(default_factory=dict)

    @classmethod
    def of(cls, settings: dict[str, Any], device: str | None, ranges: dict[str, Any]) -> Self:
        portable = without_files(settings)
        return cls.checked({"recipe_version": VERSION, "settings": portable, "device": device, "ranges": ranges})

    @model_validator(mode="after")
    def _names_no_file(self) -> Self:
        if refused := self.settings.keys() - without_files(self.settings).keys():
            raise ValueError(f"A recipe may not set {min(refused)}, which names a file.")
        return self

    def as_bytes(self) -> bytes:
        return json.dumps(self.model_dump(), sort_keys=True).encode()


def without_files(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that name a file or a folder belong to one machine, and change no value."""
    return {name: value for name, value in settings.items() if not _NAMES_A_FILE.search(name.strip().lower())}


def read_recipe(path: Path) -> StoredRecipe | None:
    """None where the file has none. What else is wrong with the file, the audit says."""
    try:
        data = _member(path)
    except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, ValueError, RuntimeError):
        return None
    if data is None:
        return None
    try:
        document = json.loads(data)
        _refuse_newer(document)
        return StoredRecipe.checked(document)
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"The recipe in {path} cannot be used. {error} `splitcheck fix` writes a new one.") from None


def _refuse_newer(document: Any) -> None:
    match document:
        case {"recipe_version": int(version)} if version > VERSION:
            raise UsageError(f"It has recipe_version {version}, and this splitcheck reads up to {VERSION}. Upgrade it.")


def _member(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if directory_bytes(file) > MOST_DIRECTORY_BYTES:
            return None
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.filename.replace("\\", "/").endswith(f"/{MEMBER}"):
                    with archive.open(member) as stored:
                        return stored.read(_MOST_BYTES)
    return None
