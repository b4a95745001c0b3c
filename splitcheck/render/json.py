import dataclasses

from splitcheck.report import Report
from splitcheck.versioned_json import json_text


def render(report: Report) -> str:
    return json_text(dataclasses.asdict(report))
