"""What makes a partition worse than an earlier one. A baseline and `splitcheck diff` judge by the same rules."""

from collections.abc import Iterator, Sequence

from splitcheck.gate.findings import Finding, first_cause
from splitcheck.gate.waivers import Waiver, unwaived
from splitcheck.report import Fallback, Result, human_text
from splitcheck.report.compare import KEPT_HALF_SHARE, Pair, Summary, paired, summarise


def regressions(old: Summary, result: Result, waivers: Sequence[Waiver], side: str) -> list[Finding]:
    return [*_new_cuts(old, result, waivers, side), *_lost_half_precision(old, result, side)]


def _lost_half_precision(old: Summary, result: Result, side: str) -> Iterator[Finding]:
    now = summarise(result).half_share
    if old.half_share and now is not None and now < KEPT_HALF_SHARE * old.half_share:
        yield Finding(f"found {now:.1%} of the arithmetic in 16 bits or fewer; {side} has {old.half_share:.1%}")


def _new_cuts(old: Summary, result: Result, waivers: Sequence[Waiver], side: str) -> list[Finding]:
    """A finding for each new cause in the code. What follows from those, such as more engines, goes with the first."""
    new = summarise(result)
    pairs = paired(old, result)[0]
    blamed = {pair: what for pair in pairs if (what := _what_is_new(pair, old, new, waivers))}
    holders = {pair.holder.node for pair in blamed if pair.holder}
    findings: dict[object, Finding] = {}
    for pair, what in blamed.items():
        if pair.holder or pair.fallback.node not in holders:  # a branch falls back for what is inside
            findings.setdefault((pair.new.source, pair.fallback.own_op), Finding(what, pair.new.source))
    explained = {pair.new.op for pair in blamed}
    grown = {site: change for site, change in _grown(old, new, result, waivers) if site.op not in explained}
    effects = list(_counts(old, new, side))
    if grown:
        effects.append(f"found more work in PyTorch than {side} has: {', '.join(dict.fromkeys(grown.values()))}")
    if findings:
        first, *others = findings.values()
        return [first._replace(message=". It also ".join([first.message, *effects])), *others]
    if not effects:
        return []
    message = ". It also ".join(effects)
    suspects = [pair.fallback for pair in pairs if not pair.old] or list(grown)
    if suspects:
        return [Finding(message, suspects[0].source)]
    return [first_cause(message, result)]


def growth(old: Summary, result: Result) -> Iterator[str]:
    """Known cuts over which more bytes cross. They fail nothing."""
    for pair in paired(old, result)[0]:
        before = pair.old.crossing_bytes if pair.old else None
        after = pair.new.crossing_bytes
        if before is not None and not pair.holder and (after is None or after > before):
            times = f", {after / before:.3g} times as much" if after and before else ""
            where = f" at {pair.new.source}" if pair.new.source else ""
            yield (
                f"The cut for {pair.new.op}{where} grew: "
                f"{human_text.size(before)} crossed it, and now {human_text.size(after)}{times}."
            )


def _what_is_new(pair: Pair, old: Summary, new: Summary, waivers: Sequence[Waiver]) -> str | None:
    op = pair.new.op
    codes = unwaived(pair.fallback, waivers, pair.holder)
    is_inner = pair.holder is not None
    known = old.inner_causes if is_inner else old.causes
    before = old.ops(is_inner)
    after = new.ops(is_inner)
    if before is None or after is None:
        return None
    for reason in pair.fallback.causes:
        if reason.code in codes and f"{reason.code} on {op}" not in (known or ()):
            return f"found a new cause, {reason.code} on {op}: {reason.message}"
    if codes and pair.old is None and after[op] > before.get(op, 0):
        return f"found another {codes[0]} cut: {op} {before.get(op, 0)} → {after[op]}"
    return None


def _grown(old: Summary, new: Summary, result: Result, waivers: Sequence[Waiver]) -> Iterator[tuple[Fallback, str]]:
    for outer in result.fallbacks:
        for fallback in (outer, *outer.inside):
            is_inner = fallback is not outer
            before = old.ops(is_inner)
            after = new.ops(is_inner)
            if before is None or not after:
                continue
            then = before.get(fallback.op, 0)
            now = after[fallback.op]
            if now > then and unwaived(fallback, waivers, outer):
                yield fallback, f"{fallback.op} {then} → {now}"


def _counts(old: Summary, new: Summary, side: str) -> Iterator[str]:
    if new.engines > max(old.engines, 1):  # a first engine is no regression
        yield f"found {human_text.count(new.engines, 'engine')}; {side} has {old.engines}"
    elif new.torch_segments > old.torch_segments:
        yield f"found {human_text.count(new.torch_segments, 'PyTorch segment')}; {side} has {old.torch_segments}"
