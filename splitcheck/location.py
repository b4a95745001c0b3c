"""Where a Torch-TensorRT is. A job holds one, so each job can have its own."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    package: Path
    fetched: bool

    def declared(self, name: str) -> str:
        """A value from the package's _version.py."""
        file = self.package / "_version.py"
        found = re.search(rf"^{name} = ['\"](.*)['\"]", file.read_text("utf-8") if file.is_file() else "", re.MULTILINE)
        return found[1] if found else ""

    @property
    def version(self) -> str:
        return self.declared("__version__")
