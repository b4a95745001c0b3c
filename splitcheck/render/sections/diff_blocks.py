"""What changed between the two sides of `splitcheck diff`."""

from collections import Counter
from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Table, Tone, quoted, titled
from splitcheck.report import Change, Diff, ModelReport, Result, human_text

_TONES: dict[str, Tone] = {"added": "bad", "removed": "good", "moved": "warn"}


def blocks(model: ModelReport) -> Iterator[Block]:
    diffs = [(result, result.diff) for result in model.results if result.diff]
    if all(_is_unchanged(result, diff) for result, diff in diffs):
        now = (
            f"{human_text.partition(result.counts)} under the policy {human_text.labelled(result)}"
            for result, _ in diffs
        )
        yield Line(f"No cut changed since {diffs[0][1].old_path}: {'; '.join(now)}.")
        return
    yield Line(f"Against {diffs[0][1].old_path}:")
    rows = (
        (
            human_text.labelled(result),
            _from_to(diff.before.engines, result.engines),
            _from_to(diff.before.torch_segments, result.torch_segments),
            _from_to(human_text.size(diff.old_crossing_bytes), human_text.size(result.crossing_bytes)),
        )
        for result, diff in diffs
    )
    yield Table(("policy", ">engines", ">PyTorch", ">crossing"), tuple(rows))
    for result, diff in diffs:
        if diff.changes:
            yield Heading(f"Cuts under the policy {human_text.labelled(result)}")
            yield Items(tuple(_item(*counted) for counted in Counter(diff.changes).items()), shown=30)


def _is_unchanged(result: Result, diff: Diff) -> bool:
    return not diff.changes and diff.before == result.counts and diff.old_crossing_bytes == result.crossing_bytes


def described(change: Change) -> str:
    old = human_text.size(change.old_crossing_bytes)
    new = human_text.size(change.crossing_bytes)
    if change.kind == "added":
        return f"Crossing: {new}."
    if change.kind == "removed":
        return f"Crossing: {old}."
    if change.old_source in (None, change.source):
        return f"Crossing: {_from_to(old, new)}."
    return f"It was at {change.old_source}. Crossing: {_from_to(old, new)}."


def _item(change: Change, times: int) -> Item:
    source = change.source or change.old_source
    title = titled(f"{change.kind}: {', '.join(change.codes)} on {change.op}", source)
    repeats = f" ×{times}" if times > 1 else ""
    return Item(Line(title + repeats, _TONES[change.kind]), (*quoted(source), Line(described(change))))


def _from_to(old: object, new: object) -> str:
    return str(new) if old == new else f"{old} → {new}"
