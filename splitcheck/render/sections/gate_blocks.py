"""The gate's verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, quoted, titled
from splitcheck.render.sections.partition_blocks import emulation
from splitcheck.report import NOT_ASKED, Gate, ModelReport, Report, Violation, human_text


def blocks(model: ModelReport) -> Iterator[Block]:
    gate = model.gate
    if gate.violations:
        yield Heading(f"Gate: {status(model)}")
        yield Items(tuple(_violations(gate)), shown=30)
        yield from [Line(scope(gate), "quiet")] if gate.checked else []
    elif gate.emulated:
        yield Heading("Gate: passed ONLY ON AN EMULATED POLICY")
        yield Line(f"{scope(gate)} {emulated_pass(model)}".lstrip(), "warn")
    elif gate.policies:
        yield Line(verdict(model), "warn" if set(gate.unchecked.values()) - {NOT_ASKED} else "good")
    yield from (Line(note) for note in gate.notes)
    yield from (Line(f"Waived {use.target} ×{use.matches}: {use.note}", "quiet") for use in gate.waivers if use.matches)


def scope(gate: Gate) -> str:
    return human_text.checks(gate.checked, gate.unchecked)


def verdict(model: ModelReport) -> str:
    """The gate in one line, with how far it looked."""
    under = f" under {', '.join(model.gate.policies)}" if model.gate.policies else ""
    return f"Gate: {status(model)}{under}. {scope(model.gate)}".rstrip()


def _violations(gate: Gate) -> Iterator[Item]:
    """The gate's violations. One that holds under several policies is shown once."""
    policies: dict[Violation, list[str]] = {}
    for violation in gate.violations:
        policies.setdefault(replace(violation, policy=None), []).extend(filter(None, [violation.policy]))
    for shared, names in policies.items():
        title = titled(rule_of(replace(shared, policy=", ".join(dict.fromkeys(names)))), shared.source)
        yield Item(Line(title, "bad"), (Line(shared.message), *quoted(shared.source)))


def status(model: ModelReport) -> str:
    if model.error is not None:
        return "ERROR"
    if not model.gate.passed:
        return "UNCHECKED" if model.gate.is_unanswered else "FAILED"
    return "passed, emulated" if model.gate.emulated else "passed" if model.gate.policies else "no gate"


def rule_of(violation: Violation) -> str:
    return f"{violation.rule} under {violation.policy}" if violation.policy else violation.rule


def emulated_pass(model: ModelReport) -> str:
    return emulation(next(result for result in model.results if result.rests_on_emulation))


def unused_waivers(report: Report) -> list[str]:
    """Names the waivers that no model needs. One in `defaults` is in use if any model does."""
    matches: Counter[tuple[str, str]] = Counter()
    for model in report.models:
        for waiver in model.gate.waivers:
            matches[waiver.target, waiver.note] += waiver.matches
    where = " in this shard" if report.shard else ". Remove it"
    unused = (waiver for waiver, found in matches.items() if not found)
    return [f"The waiver for {target} ({note}) matches nothing{where}." for target, note in unused]
