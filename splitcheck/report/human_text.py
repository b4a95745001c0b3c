"""Numbers and untrusted text as people should read them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from splitcheck.core.gpus import Span
from splitcheck.report import Counts, ModelReport, Result

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Control characters spelt out, so that text from a model cannot steer a terminal, break XML or start a line."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def sentence(text: str) -> str:
    """The text with a full stop, and with a capital unless it starts with a name from code."""
    first_word = text.partition(" ")[0].rstrip(",")
    if first_word.isalpha():
        text = text[:1].upper() + text[1:]
    return f"{text.rstrip('.')}."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def partition(counts: Counts) -> str:
    engines = count(counts.engines, "engine") if counts.engines else "no engine"
    if counts.torch_segments:
        return f"{engines} and {count(counts.torch_segments, 'PyTorch segment')}"
    return engines


def in_module(op: str, module: str) -> str:
    return f"{op} in {module}" if module else op


def starred(result: Result) -> str:
    """The policy's name, with a star where the result is emulated."""
    if result.rests_on_emulation:
        return f"{result.policy}*"
    return result.policy


def policies(results: Iterable[Result]) -> str:
    return ", ".join(map(starred, results))


def named_policies(names: Iterable[str]) -> str:
    """Such as "the policies off and all"."""
    *others, last = names
    if others:
        return f"the policies {', '.join(others)} and {last}"
    return f"the policy {last}"


def policies_among(results: Sequence[Result], model: ModelReport) -> str:
    if 1 < len(results) == len(model.results) and not any(result.rests_on_emulation for result in results):
        return "every policy"
    return named_policies(map(starred, results))


def labelled(result: Result) -> str:
    """The policy's name, with the word "emulated" where it is. For places that have no footnote for a star."""
    if result.rests_on_emulation:
        return f"{result.policy} (emulated)"
    return result.policy


def size(nbytes: int | None) -> str:
    if nbytes is None:
        return "unknown"
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


def span(ms: Span) -> str:
    """A range to two digits, which is more than an estimate knows."""
    if not any(ms):
        return "0"
    return " to ".join(f"{float(f'{end:.2g}'):,.10g}" for end in ms)


def a_few(places: Iterable[str]) -> str:
    """The first three, and how many more there are."""
    distinct = list(dict.fromkeys(places))
    return ", ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if len(distinct) > 3 else "")


def joined(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def costs(numerical: str, speed: str) -> str:
    parts = {"Numerical cost": numerical, "Speed cost": speed}
    return " ".join(f"{label}: {text}." for label, text in parts.items() if text)


def checks(checked: Sequence[str], unchecked: Mapping[str, str]) -> str:
    """Which checks ran and which did not. Empty for a report from before that was recorded."""
    by_reason: dict[str, list[str]] = {}
    for name, why in unchecked.items():
        by_reason.setdefault(why.rstrip("."), []).append(name)
    left_out = "; ".join(f"{', '.join(names)} ({why})" for why, names in by_reason.items())
    parts = {"Checked": ", ".join(checked), "Not checked": left_out}
    return " ".join(f"{label}: {text}." for label, text in parts.items() if text)


def title(model: ModelReport) -> str:
    """The path, and the toolchain where the user named it or one model has several."""
    is_told_apart = model.toolchain and (model.toolchain.named or model.upgrade_from)
    if model.toolchain and is_told_apart:
        return f"{model.path} ({model.toolchain.name})"
    return model.path


def upgrade_needed(model: ModelReport) -> str:
    assert model.toolchain
    return (
        f"This needs an upgrade: Torch-TensorRT {model.upgrade_from} has no policy but stock, so the answer is that of "
        f"{model.toolchain.torch_tensorrt}."
    )
