import dataclasses

from splitcheck.core.versioned_json import json_text
from splitcheck.report import Report


def render(report: Report) -> str:
    return json_text(dataclasses.asdict(report))
