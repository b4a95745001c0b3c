"""From what --inputs was given to the files, each of which is one sample."""

import glob
from collections.abc import Iterable
from pathlib import Path

from splitcheck.core.overwrite import is_saved_outputs
from splitcheck.errors import UsageError
from splitcheck.report import human_text

_SUFFIXES = (".pt", ".pth", ".npy", ".npz", ".safetensors")


class SamplePaths:
    """The samples are in the order given, and by name inside a folder or a glob."""

    def __init__(self, typed: Iterable[str], outputs_folder: str | None) -> None:
        self._outputs_folder = Path(outputs_folder).resolve() if outputs_folder else None
        self._skipped: list[str] = []
        self.files = list(dict.fromkeys(file for path in typed for file in self._named_by(path)))

    @property
    def notes(self) -> list[str]:
        taken = set(self.files)
        skipped = [path for path in dict.fromkeys(self._skipped) if path not in taken]
        if not skipped:
            return []
        return [
            f"--inputs skipped {human_text.count(len(skipped), 'file')}: {human_text.a_few(skipped)}. "
            f"A sample in a folder is not hidden, is no saved output, and ends in {', '.join(_SUFFIXES)}."
        ]

    def _named_by(self, typed: str) -> list[str]:
        is_pattern = glob.has_magic(typed) and not Path(typed).exists()
        matches = sorted(glob.glob(typed, recursive=True)) if is_pattern else [typed]  # noqa: PTH207
        found = []
        for match in matches:
            path = Path(match)
            _check_link(path)
            if not path.is_dir():
                found.append(match)
            elif path.resolve() != self._outputs_folder:
                found += self._in_folder(path, [])
            elif not is_pattern:
                raise UsageError(f"{typed} holds the samples, so the outputs need another folder.")
        if found:
            return found
        if is_pattern:
            raise UsageError(f"'{typed}' matches no file of inputs. Check the path.")
        raise UsageError(f"The folder {typed} has no sample. Save each in it as {', '.join(_SUFFIXES)}.")

    def _in_folder(self, folder: Path, around: list[Path]) -> list[str]:
        """`around` are the folders that the walk has come through. A link can lead back to one."""
        if folder.resolve() in around:
            return []
        found = []
        try:
            for path in sorted(folder.iterdir()):
                if path.name.startswith("."):
                    self._skipped.append(str(path))
                    continue
                _check_link(path)
                if path.is_dir():
                    found += self._in_folder(path, [*around, folder.resolve()])
                elif _is_sample(path) and not (around and is_saved_outputs(path)):
                    found.append(str(path))
                else:
                    self._skipped.append(str(path))
        except OSError as error:
            raise UsageError(f"Cannot read the samples in {folder}: {error.strerror}.") from error
        return found


def _is_sample(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _SUFFIXES


def _check_link(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise UsageError(f"{path} is a link to {path.readlink()}, which is not there. Fetch that, or remove the link.")
