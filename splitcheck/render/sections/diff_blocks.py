"""What changed between the two sides of `splitcheck diff`."""

from collections import Counter
from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Table, Tone, quoted, titled
from splitcheck.report import Change, ModelReport, human_text

_TONES: dict[str, Tone] = {"added": "bad", "removed": "good", "moved": "warn"}


def blocks(model: ModelReport) -> Iterator[Block]:
    diffs = [(result, result.diff) for result in model.results if result.diff]
    before = [(diff.changes, diff.before, diff.old_crossing_bytes) for _, diff in diffs]
    if before == [((), result.counts, result.crossing_bytes) for result, _ in diffs]:
        now = (f"{human_text.partition(result.counts)} under {human_text.labelled(result)}" for result, _ in diffs)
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
            yield Heading(f"Cuts under {human_text.labelled(result)}")
            yield Items(tuple(_item(*counted) for counted in Counter(diff.changes).items()), shown=30)


def described(change: Change) -> str:
    old, new = map(human_text.size, (change.old_crossing_bytes, change.crossing_bytes))
    if change.kind == "moved":
        if change.old_source not in (None, change.source):
            was = f"It was at {change.old_source}. "
        else:
            was = ""
        return f"{was}Crossing: {_from_to(old, new)}."
    return f"Crossing: {new if change.kind == 'added' else old}."


def _item(change: Change, times: int) -> Item:
    source = change.source or change.old_source
    title = titled(f"{change.kind}: {', '.join(change.codes)} on {change.op}", source)
    repeats = f" ×{times}" if times > 1 else ""
    return Item(Line(title + repeats, _TONES[change.kind]), (*quoted(source), Line(described(change))))


def _from_to(old: object, new: object) -> str:
    return str(new) if old == new else f"{old} → {new}"
