"""How far a gate looked: which steps were checked, and why the others were not."""

from collections.abc import Sequence
from dataclasses import replace

from splitcheck.report import NOT_ASKED, Gate, Result, Status
from splitcheck.report.checks import BUILD, CONVERSION, SHIPPING, VALUES


def with_scope(gate: Gate, results: Sequence[Result]) -> Gate:
    """The gate, with its checked and unchecked steps. A step is checked only if it ran for every result."""
    checked = ["partition"]
    unchecked: dict[str, str] = {}
    for step in (CONVERSION, VALUES, BUILD, SHIPPING):
        checks = [check for result in results for check in result.checks if check.name.startswith(step)]
        if not checks:
            unchecked[step] = NOT_ASKED
        for check in checks:
            if check.status == Status.UNCHECKED:
                unchecked.setdefault(check.name, check.message)
        checked += dict.fromkeys(check.name for check in checks if check.name not in unchecked)
    if any(result.verification and result.verification.is_cost_unchecked for result in results):
        unchecked["what quantising cost"] = "the file keeps no float weights, so name them with --reference"
    return replace(gate, checked=tuple(checked), unchecked=unchecked)
