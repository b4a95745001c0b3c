"""Naming the step that makes a model differ. Nothing here can change a status."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.hidden_values import LARGEST_HALF
from splitcheck.graph.operator_kinds import is_cast, is_move
from splitcheck.graph.walks import reachable, writes_to
from splitcheck.report import Verification
from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.deciding.compare import LIMITS, Comparison
from splitcheck.stages.verify.deciding.findings import Mismatch
from splitcheck.stages.verify.deciding.ties import Flips
from splitcheck.stages.verify.deciding.verdict import CaseResult
from splitcheck.stages.verify.judging import Judgement, judge
from splitcheck.stages.verify.runners.original import Original
from splitcheck.stages.verify.runners.run import Errors, InPyTorch

_ALL_MASKED = ". Where every key is masked for a query, as under left padding, PyTorch gives zeros and this gives NaN"
_GROWTH = 4
"""A step that multiplies the error by this much is one that makes it large."""


@dataclass(frozen=True)
class Loss:
    """Where an output's error begins, in the original."""

    node: Node
    how: str
    is_overflow: bool = False
    shown_by: Node | None = None
    """The step that makes the node's rounding large, where that is another."""


def with_culprit(
    report: Verification, differing: Mapping[Node, Mismatch], case: str | None = None, guard: str | None = None
) -> Verification:
    """`guard` is one that export left, and that the case's sizes break."""
    node, how = next(iter(differing.items()))
    message = f"with {case}, {how.message}" if case else how.message
    if nodes.is_attention(node) and set(how.actual) == {"nan"} and not any(map(float, how.expected)):
        message += _ALL_MASKED
    if guard:
        message += (
            f". Export left the guard {guard}, which these sizes break and compile() ignores. Export with a derived "
            "size, such as 4 * Dim(...), or with a fixed one"
        )
    return replace(
        report,
        op=nodes.op_name(node),
        source=nodes.source(node),
        module=nodes.written_at(node).module,
        max_error=how.max_error,
        message=message,
        expected=how.expected,
        actual=how.actual,
    )


def fault_of_the_file(original: Original, case: Case, name: str | None) -> str | None:
    """How the file is off its reference even in float32 PyTorch. No way of compiling it cures that."""
    if original.reference is None:
        return None
    judgements = judge(InPyTorch(original.program, {}, original.wide), original.run(case))
    fault = next((found.fault for judgement in judgements for found, _ in judgement.faults.values()), None)
    return f"with {name}, {fault}" if fault and name else fault


def absolute_limits(results: Sequence[CaseResult]) -> Iterator[str]:
    """For each output that fails only by differences that are small beside its values in other cases, or beside 1."""
    by_output = defaultdict[str, list[Comparison]](list)
    for result in results:
        for comparison in result.comparisons:
            by_output[comparison.output.name].append(comparison)
    for name, comparisons in by_output.items():
        failing = [found for found in comparisons if found.fault]
        if failing and all(found.pieces for found in failing):
            error = max(found.output.absolute_error or 0 for found in failing)
            scale = max(1, *(found.pieces[0].typical for found in comparisons if found.pieces))
            if error <= failing[0].limits.default * scale:
                yield f"{name}={2 * error:.1g}"


def losses(judgement: Judgement) -> Iterator[Loss]:
    """For each output that fails: where its error begins."""
    run = judgement.second.run if judgement.second else judgement.run
    if run is None:
        return
    errors = Errors(run)
    for watched, (comparison, evidence) in judgement.faults.items():
        overflowed = [node for node in run.overflowed if node in watched.upstream]
        error = (evidence.without_ties or comparison).output.relative_error
        if judgement.second and evidence.are_flips_the_cause:
            flips = {node: found for node, found in judgement.second.flips.items() if node in watched.upstream}
            loss = _lost_choice(flips, errors)
        elif overflowed and error is not None and error <= watched.limits.relative:
            loss = _overflow_at(overflowed[0], errors)
        else:
            limit = min(watched.limits.relative, LIMITS[torch.bfloat16])
            loss = _first_loss(watched.node, errors, limit)
        yield replace(loss, how=f"{loss.how}. As a result, {comparison.fault}")


def _first_loss(output: Node, errors: Errors, limit: float) -> Loss:
    """The first value that is wrong, among those from which wrong values lead to the output."""

    def wrong_sources(node: Node) -> list[Node]:
        sources = (*node.all_input_nodes, *nodes.inside(node), *writes_to(node))
        return [source for source in sources if errors.of(source) > limit]

    wrong = set(reachable([output], wrong_sources))
    first = next((node for node in errors.run.of.visited if node in wrong), output)
    if first in errors.run.overflowed:
        return _overflow_at(first, errors)
    largest = errors.run.of.peaks.get(first, 1.0)
    source = max(first.all_input_nodes, key=errors.of, default=first)
    has_grown = errors.of(source) * _GROWTH <= errors.of(first)
    if not has_grown:
        return Loss(_last_half_step(first, errors), "rounding has piled up past the limit by here")
    if largest < 1e-3 and first in errors.run.of.original.half_steps:
        return Loss(first, f"its values are at most {largest:.2g}, where half precision has few digits")
    step = _last_half_step(_computing_step(source, errors), errors)
    if not errors.of(source) or not nodes.is_operator(step):
        return Loss(first, "its result loses its digits")
    return Loss(step, f"its result is rounded, and {nodes.op_name(first)} makes that error large", shown_by=first)


def _overflow_at(node: Node, errors: Errors) -> Loss:
    largest = errors.run.of.peaks[node]
    ending = f"and float16 ends at {LARGEST_HALF:.0f}"
    if largest > LARGEST_HALF:
        return Loss(_computing_step(node, errors), f"it reaches {largest:.3g}, {ending}", is_overflow=True)
    return Loss(node, f"a step inside it is not finite, {ending}", is_overflow=True)


def _lost_choice(flips: Mapping[Node, Flips], errors: Errors) -> Loss:
    """A step that ran in float32 is not to blame for what it was given."""
    node = max(flips, key=lambda step: flips[step].objection is not None)
    objection = flips[node].objection or "though they are near ties, your limit is held against the real run"
    how = f"{flips[node]} change, and {objection}"
    step = _last_half_step(node, errors)
    return Loss(step, how if step is node else f"its result is rounded, so that {how}", shown_by=node)


def _computing_step(node: Node, errors: Errors) -> Node:
    """The step that computed the values which a view, a move or a cast only hands on."""
    while node.target in nodes.RELAYS or is_move(node) or is_cast(node) or "dropout" in nodes.op_name(node):
        source = max(node.all_input_nodes, key=errors.of)
        if source.op != "call_function":
            break
        node = source
    return node


def _last_half_step(node: Node, errors: Errors) -> Node:
    """The node, or else the nearest before it that ran in half precision, along the largest errors."""

    def by_error(reader: Node) -> list[Node]:
        return sorted(filter(errors.of, reader.all_input_nodes), key=errors.of, reverse=True)

    return next((step for step in reachable([node], by_error) if step in errors.run.of.original.half_steps), node)
