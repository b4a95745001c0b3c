"""`splitcheck fix`: choose the rewrites, check them, and write the program."""

from pathlib import Path

from splitcheck import nodes
from splitcheck.archive.load import Model
from splitcheck.archive.save import save_with_graph
from splitcheck.jobs import Job, Progress
from splitcheck.policies import STOCK
from splitcheck.report import Fix, Rewrite
from splitcheck.rewrite.check import check
from splitcheck.rewrite.choose import choose
from splitcheck.rewrite.editor import Site
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.partition import Partitioner, Scenario


def fix(model: Model, partitioner: Partitioner, job: Job, output: Path, progress: Progress) -> Fix:
    progress("trying rewrites")
    choice = choose(model.program, partitioner, job.settings)
    before = after = partitioner.plan(Scenario(STOCK)).counts
    errors: dict[Site, float] = {}
    outputs = None
    if choice.applied:
        progress("checking on the CPU")
        errors, outputs = check(model, choice, job.inputs)
        after = Partitioner(lower(choice.program, job.settings)).plan(Scenario(STOCK)).counts
    progress("writing")
    save_with_graph(model, choice.program if choice.applied else None, output)

    def entry(site: Site) -> Rewrite:
        node, applied = site.nodes[0], site in choice.applied
        detail = "rewriting it does not improve the partition" if site.apply and not applied else site.detail
        if applied and site.tolerance:
            detail += f", to within {site.tolerance:g} of the largest input value"
        return Rewrite(
            node.name,
            nodes.op_name(node),
            applied,
            detail,
            nodes.source(node),
            errors.get(site, 0.0) if applied else None,
        )

    return Fix(str(output), before, after, tuple(map(entry, choice.sites)), outputs)
