"""What the report says of each node that was rewritten, or was left."""

from collections.abc import Iterator

from torch.fx import Node

from splitcheck.core.reasons import MEANT
from splitcheck.graph import nodes
from splitcheck.report import Rewrite
from splitcheck.stages.fix.check import Checked
from splitcheck.stages.fix.editor import RuleAt
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import RULES

_CHECKS_OF_VALUES = ("the whole model", "engine values")


def applied(rewriter: Rewriter, checked: Checked, lacks_weights: bool) -> Iterator[Rewrite]:
    for step, node in rewriter.best.draft.steps.items():
        rule = RULES[step.rule]
        caveat = rule.caveat(step.place.original)
        detail = rule.becomes
        if rule.cost != EXACT:
            detail += f". Numerical cost: {rule.cost}"
        if caveat:
            detail += f", and {caveat}"
        checks = {"hard inputs": rewriter.lacks_hard_inputs[step], "the whole model": None}
        checks |= rewriter.best.checks_of(step)
        if step not in checked.errors:
            checks |= dict.fromkeys(_CHECKS_OF_VALUES, "no run took its branch")
        if lacks_weights:
            checks |= dict.fromkeys(_CHECKS_OF_VALUES, "the file has no weights")
        yield Rewrite(
            node.name,
            nodes.op_name(nodes.producer(node)),
            applied=True,
            detail=detail,
            source=nodes.source(node),
            max_error=None if step.place.made_by else checked.errors.get(step, 0.0),
            rule=rule.name,
            caveat=caveat,
            speed_cost=rule.speed_cost,
            checked=tuple(name for name, why_not in checks.items() if why_not is None),
            unchecked={name: why_not for name, why_not in checks.items() if why_not},
        )


def left(rewriter: Rewriter) -> Iterator[Rewrite]:
    """Every node that still falls back, fails or differs."""
    best = rewriter.best
    for node, reasons in best.fallbacks.items():
        codes = ", ".join(dict.fromkeys(reason.code for reason in reasons))
        meant = [reason.message for reason in reasons if reason.code in MEANT]
        yield _left(rewriter, node, codes, *meant[:1])
    differing = {node: f"it computes something else: {how}" for node, how in best.differing.items()}
    for node, trouble in (*best.failing.items(), *differing.items()):
        yield _left(rewriter, node, trouble)


def _left(rewriter: Rewriter, node: Node, trouble: str, why: str = "no rule has another form for it") -> Rewrite:
    place = rewriter.best.draft.places[node]
    rule = next((name for name in RULES if RuleAt(place, name) in rewriter.tried), None)
    if rule:
        why = rewriter.tried[RuleAt(place, rule)]
    return Rewrite(node.name, nodes.op_name(node), False, why, nodes.source(node), None, rule, trouble)
