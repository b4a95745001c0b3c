"""Notes on settings that do nothing, and on half precision whose values were not checked."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.jobs import Job
from splitcheck.errors import UsageError
from splitcheck.graph import nodes
from splitcheck.graph.archive.names import overloads
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.partitioning.lower import Lowered


def idle_settings(program: ExportedProgram, settings: Mapping[str, Any]) -> Iterator[str]:
    if settings.get("enable_autocast") and not settings.get("autocast_low_precision_type"):
        yield "enable_autocast does nothing without autocast_low_precision_type. --precision float16 sets both."
    if not settings.get("enable_autocast") and (idle := [name for name in settings if name.startswith("autocast_")]):
        yield f"Without enable_autocast, nothing comes of {', '.join(idle)}."
    for name in ("autocast_max_output_threshold", "autocast_max_depth_of_reduction"):
        if name in settings:
            yield f"{name} does nothing without a calibration loader, which an audit cannot take."
    yield from _idle_exclusions(list(filter(nodes.is_operator, program.graph.nodes)), settings)


def _idle_exclusions(graph: list[Node], settings: Mapping[str, Any]) -> Iterator[str]:
    """Autocast runs before any other pass, so its exclusions are matched against the program as it was exported."""
    present = {qualified(nodes.op_name(node)) for node in graph}
    for op in settings.get("autocast_excluded_ops") or ():
        if present.isdisjoint(overloads(op)):
            yield f"autocast_excluded_ops names {op}, which is not in the exported model."
        elif op not in present:
            used = sorted(present.intersection(overloads(op)))
            yield f"compile() ignores {op}, which splitcheck has spelt out. Name its overloads: {', '.join(used)}."
    names = {
        "autocast_excluded_nodes": {nodes.written_at(node).module for node in graph},
        "autocast_excluded_node_names": {node.name for node in graph},
    }
    for setting, known in names.items():
        for pattern in settings.get(setting) or ():
            if not any(map(_compiled(pattern, setting).match, known)):
                yield f"The pattern '{pattern}' in {setting} matches no node. Each is matched from the start of a name."


def _compiled(pattern: str, setting: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"'{pattern}' in {setting} is not a regular expression: {error}.") from error


def unchecked_precision(lowered: Lowered, job: Job) -> Iterator[str]:
    if (lowered.half or lowered.picks_precision) and not (job.verify or job.fix):
        yield (
            "This compiles in half precision, which can overflow, and its values were not checked. "
            "Run `splitcheck verify`, or add --require-verify."
        )
