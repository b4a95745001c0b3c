"""Where a Torch-TensorRT is, and whose rules it applies. A job holds one, so each job can have its own."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from splitcheck.core import releases


@dataclass(frozen=True)
class Location:
    package: Path
    fetched: bool
    target: str = "standard"
    tensorrt_version: str | None = None
    """In place of the one that the release was made for."""
    why: str = field(default="", compare=False)
    """Why this one, where the user named none."""
    named: bool = field(default=False, compare=False)
    """The user named the release, the target or the TensorRT version."""

    def declared(self, name: str) -> str:
        """A value from the package's _version.py."""
        file = self.package / "_version.py"
        found = re.search(rf"^{name} = ['\"](.*)['\"]", file.read_text("utf-8") if file.is_file() else "", re.MULTILINE)
        return found[1] if found else ""

    @property
    def version(self) -> str:
        return self.declared("__version__")

    @property
    def has_policies(self) -> bool:
        return releases.minor(self.version) >= releases.POLICIES_SINCE

    @property
    def is_rtx(self) -> bool:
        return self.target != "standard"
