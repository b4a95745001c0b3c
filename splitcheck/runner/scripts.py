"""`fix --script`: the printed call, as a file."""

from pathlib import Path

from splitcheck.core import files
from splitcheck.core.overwrite import SCRIPT_MARK
from splitcheck.report import Report


def write_script(report: Report, path: Path) -> None:
    for model in report.models:
        if model.fix:
            files.write_text(path, f"{SCRIPT_MARK}\n\n{model.fix.compile_call}\n")
