"""Which rewrites are worth making: those without which the stock partition is worse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck import nodes
from splitcheck.policies import STOCK
from splitcheck.rewrite import resize, uint8
from splitcheck.rewrite.editor import Editor, Site
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.partition import Partitioner, Scenario

KINDS = (resize, uint8)
"""Each has `sites(module)`."""


@dataclass(frozen=True)
class Choice:
    program: ExportedProgram
    sites: tuple[Site, ...]
    applied: tuple[Site, ...]
    inexact: Mapping[Site, Node]
    """For each applied site with a tolerance, the node of `program` that holds its result."""


def choose(original: ExportedProgram, partitioner: Partitioner, settings: Mapping[str, Any]) -> Choice:
    sites = tuple(site for kind in KINDS for site in kind.sites(original.graph_module))
    groups: dict[Any, list[Site]] = {}  # a loop makes many sites of one line, and each trial is a whole lowering
    for site in sites:
        if site.apply:
            groups.setdefault((site.apply, nodes.source(site.nodes[0]) or site), []).append(site)

    def cost(chosen: list[Site]) -> tuple[int, int, int]:
        trial = Partitioner(lower(_rewritten(original, sites, chosen).program, settings)) if chosen else partitioner
        # At block size 1, so that padding a small block with more operators does not count as a gain.
        plan = trial.plan(Scenario(STOCK, {"min_block_size": 1}))
        return plan.counts.torch_segments, len(plan.ops(engine=False)), plan.counts.engines

    kept = [site for site in sites if site.apply]
    best = cost(kept)
    for group in groups.values():
        rest = [site for site in kept if site not in group]
        if (without := cost(rest)) <= best:
            kept, best = rest, without
    return _rewritten(original, sites, kept if best < cost([]) else [])


def _rewritten(original: ExportedProgram, sites: tuple[Site, ...], chosen: list[Site]) -> Choice:
    editor = Editor(original)
    for site in chosen:
        assert site.apply
        site.apply(editor, [editor.copy_of[node] for node in site.nodes])
    inexact = {site: editor.replacement_of[editor.copy_of[site.nodes[0]]] for site in chosen if site.tolerance}
    return Choice(editor.finish(), sites, tuple(chosen), inexact)
