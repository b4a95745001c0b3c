"""From what --inputs was given to the files, each of which is one sample."""

import glob
from collections.abc import Iterable
from pathlib import Path

from splitcheck.errors import UsageError

_SUFFIXES = (".pt", ".pth", ".npy", ".npz")


def sample_files(typed: Iterable[str], outputs_folder: str | None) -> list[str]:
    """In the order given, and by name inside a folder or a glob."""
    found = []
    for path in typed:
        if Path(path).is_dir():
            if outputs_folder and Path(outputs_folder).resolve() == Path(path).resolve():
                raise UsageError(f"{path} holds the samples, so the outputs need another folder.")
            found += _in_folder(Path(path))
        elif glob.has_magic(path) and not Path(path).exists():
            found += _matches(path)
        else:
            found.append(path)
    return list(dict.fromkeys(found))


def _in_folder(folder: Path) -> list[str]:
    visible = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    if samples := sorted(str(path) for path in visible if path.suffix.lower() in _SUFFIXES):
        return samples
    raise UsageError(f"The folder {folder} has no sample. Save each in it as {', '.join(_SUFFIXES)}.")


def _matches(pattern: str) -> list[str]:
    if matches := sorted(path for path in glob.glob(pattern, recursive=True) if Path(path).is_file()):  # noqa: PTH207
        return matches
    raise UsageError(f"'{pattern}' matches no file of inputs. Check the path.")
