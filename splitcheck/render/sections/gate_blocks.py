"""The gate's verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from splitcheck.core.policies import STOCK
from splitcheck.render.blocks import Block, Heading, Item, Line, quoted, said_once, titled
from splitcheck.render.sections.partition_blocks import emulation
from splitcheck.report import NOT_ASKED, Gate, ModelReport, Report, Violation, human_text

_TOLD_BELOW = ("verify", "ship")
"""Each has a section of its own."""


def blocks(model: ModelReport) -> Iterator[Block]:
    gate = model.gate
    if gate.violations:
        yield Heading(f"Gate: {status(model)}")
        yield from said_once(_violations(model), shown=30)
        if gate.checked:
            yield Line(scope(model), "quiet")
    elif gate.emulated:
        yield Heading("Gate: passed ONLY ON AN EMULATED POLICY")
        yield Line(f"It says nothing of what you compile today. {scope(model)}".rstrip(), "warn")
    elif was_judged(gate):
        has_gaps = any(why != NOT_ASKED for why in gate.unchecked.values())
        yield Line(verdict(model), "warn" if has_gaps else "good")
    yield from (Line(note) for note in gate.notes)
    yield from (Line(f"Waived {use.target} ×{use.matches}: {use.note}", "quiet") for use in gate.waivers if use.matches)


def was_judged(gate: Gate) -> bool:
    return bool(gate.policies or gate.checked or gate.violations)


def scope(model: ModelReport) -> str:
    """How far the gate looked."""
    sentences = [f"Compiled in {model.precision}."] if model.precision else []
    sentences.append(human_text.checks(model.gate.checked, model.gate.unchecked))
    verifications = [result.verification for result in model.results if result.verification]
    sentences += dict.fromkeys(f"It {found.headline}." for found in verifications if found.excuse)
    if sizes := dict.fromkeys(span for verification in verifications for span in verification.sizes):
        sentences.append(f"Sizes verified: {'; '.join(sizes)}.")
    return " ".join(sentences).strip()


def verdict(model: ModelReport) -> str:
    """The gate in one line."""
    outcome = status_and_rules(model)
    if model.gate.policies:
        outcome += f" under {human_text.named_policies(model.gate.policies)}"
    return f"Gate: {outcome}. {scope(model)}".rstrip()


def _violations(model: ModelReport) -> Iterator[Item]:
    """The gate's violations. One that holds under several policies is shown once."""
    policies: dict[Violation, list[str]] = {}
    is_a_diff = any(result.diff for result in model.results)
    cautioned = {caution.message for result in model.results for caution in result.cautions}
    for violation in model.gate.violations:
        policies.setdefault(replace(violation, policy=None), []).extend(filter(None, [violation.policy]))
    for shared, names in policies.items():
        title = titled(_rule_under(shared.rule, names), shared.source)
        if (
            shared.rule in _TOLD_BELOW or shared.message in cautioned
        ) and not is_a_diff:  # a regression also tells of the old side
            yield Item(Line(f"{title}, as shown below", "bad"))
        else:
            yield Item(Line(title, "bad"), (Line(shared.message), *quoted(shared.source)))


def status(model: ModelReport) -> str:
    if model.error is not None:
        return "ERROR"
    if not model.gate.passed:
        if model.gate.is_unanswered:
            return "UNCHECKED"
        return "FAILED"
    if model.gate.emulated:
        return "passed, emulated"
    if was_judged(model.gate):
        return "passed"
    return "no gate"


def status_and_rules(model: ModelReport) -> str:
    """For a summary, in which the violations themselves have no room."""
    if model.error is not None or model.gate.passed:
        return status(model)
    rules = dict.fromkeys(violation.rule for violation in model.gate.violations)
    return f"{status(model)} ({', '.join(rules)})"


def rule_of(violation: Violation) -> str:
    return _rule_under(violation.rule, [violation.policy] if violation.policy else [])


def _rule_under(rule: str, policies: list[str]) -> str:
    """Most gates judge only what ships today, and that goes without saying."""
    if set(policies) <= {STOCK.name}:
        return rule
    return f"{rule} under {human_text.named_policies(dict.fromkeys(policies))}"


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
