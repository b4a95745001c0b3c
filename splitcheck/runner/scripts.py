"""`fix --script`: the printed call, as a file."""

from pathlib import Path

from splitcheck.core import files, overwrite
from splitcheck.report import Report


def write_script(report: Report, path: Path) -> None:
    for model in report.models:
        if model.fix:
            overwrite.check_replaceable(path, overwrite.SCRIPT)  # it may have been edited while `fix` ran
            files.write_text(path, overwrite.sealed_script(f"\n{model.fix.compile_call}\n"))
