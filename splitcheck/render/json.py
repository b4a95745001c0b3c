import dataclasses
import json

from splitcheck.report import Report


def render(report: Report) -> str:
    return json.dumps(dataclasses.asdict(report), indent=1, allow_nan=False) + "\n"
