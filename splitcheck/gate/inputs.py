"""Whether a model still takes every call that an earlier one took."""

from collections.abc import Iterator, Sequence

from splitcheck.report import Input


def input_regressions(old: Sequence[Input], new: Sequence[Input], side: str) -> Iterator[str]:
    """`side` is what the messages call the earlier one."""
    before = {given.name: given for given in old}
    after = {given.name: given for given in new}
    for name, was in before.items():
        if name not in after:
            yield f"the input {name} is gone; {side} has it"
        elif change := _changed_kind(was, after[name], side):
            yield change
        else:
            yield from _narrowed_sizes(was, after[name], side, before)
    for name in after:
        if name not in before:
            yield f"the input {name} is new, so a call that suits {side} lacks it"


def _changed_kind(old: Input, new: Input, side: str) -> str | None:
    if old.dtype != new.dtype:
        return f"the input {new.name} is {new.dtype}; in {side} it is {old.dtype}"
    if old.position != new.position:
        return f"the input {new.name} is passed {_place(new)}; in {side} it is passed {_place(old)}"
    if new.value is not None and new.value != old.value:
        return f"the input {new.name} is fixed at {new.value}; in {side} it is {old.value or 'free'}"
    if old.value is None and len(old.sizes) != len(new.sizes):
        return f"the input {new.name} has {len(new.sizes)} dimensions; in {side} it has {len(old.sizes)}"
    return None


def _place(given: Input) -> str:
    if given.position is None:
        return "by keyword"
    return f"at position {given.position}"


def _narrowed_sizes(old: Input, new: Input, side: str, before: dict[str, Input]) -> Iterator[str]:
    for axis, (was, now) in enumerate(zip(old.sizes, new.sizes, strict=False)):
        name = f"{new.name}:{axis}"
        if not now.holds(was):
            yield f"{name} takes {now}; in {side} it takes {was}"
        elif now.tied_to and _free_size(name, before) != _free_size(now.tied_to, before):
            yield f"{name} is tied to {now.tied_to}; in {side} it is not"


def _free_size(dimension: str, inputs: dict[str, Input]) -> str | int:
    """What decides a dimension: its one size, or the first dimension that it is tied to."""
    name, _, axis = dimension.rpartition(":")
    if name not in inputs or int(axis) >= len(inputs[name].sizes):
        return dimension
    size = inputs[name].sizes[int(axis)]
    if size.min == size.max:
        return size.min
    return size.tied_to or dimension
