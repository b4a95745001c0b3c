"""`splitcheck fix`: choose the rewrites, check them, and write the program."""

from pathlib import Path

from splitcheck import files, nodes
from splitcheck.archive.load import Model, open_model
from splitcheck.archive.save import save_with_graph
from splitcheck.attempts import Progress
from splitcheck.dimensions import dynamic_dimensions
from splitcheck.errors import SplitcheckError
from splitcheck.jobs import Job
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
    checked = None
    if choice.applied:
        progress("checking on the CPU")
        checked = check(model, choice, job)
        after = Partitioner(lower(choice.program, job.settings)).plan(Scenario(STOCK)).counts
    progress("writing")
    with files.replacing(output) as scratch:
        save_with_graph(model, choice.program if choice.applied else None, scratch)
        if choice.applied:
            _check_dimensions(model, scratch, job.allow_pickle)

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
            checked.errors.get(site, 0.0) if checked and applied else None,
        )

    rewrites = tuple(map(entry, choice.sites))
    if checked is None:
        return Fix(str(output), before, after, rewrites)
    return Fix(str(output), before, after, rewrites, checked.outputs, checked.notes)


def _check_dimensions(original: Model, written: Path, allow_pickle: bool) -> None:
    """Both files are read afresh: a size that tracing has frozen is frozen in every program in memory."""
    assert original.path
    with open_model(original.path, allow_pickle) as old, open_model(written, allow_pickle) as new:
        before, after = dynamic_dimensions(old.program), dynamic_dimensions(new.program)
    for name, dimension in before.items():
        if after.get(name) != dimension:
            raise SplitcheckError(
                f"Nothing was written: {name} takes {dimension}, and the rewritten program would not keep that. "
                "Export with a fixed size, or compile inside `splitcheck.policy(...)`."
            )
