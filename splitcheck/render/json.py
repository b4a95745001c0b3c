import dataclasses

from splitcheck.report import Report
from splitcheck.stored import json_text


def render(report: Report) -> str:
    return json_text(dataclasses.asdict(report))
