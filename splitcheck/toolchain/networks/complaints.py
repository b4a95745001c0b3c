"""What TensorRT and its bindings say of a failure, in plain words."""

import re

from splitcheck.errors import OUT_OF_MEMORY, OutOfResources, brief

WEAK_TYPING = (
    "in a weakly typed network TensorRT picks each layer's precision, and TensorRT-RTX, which stands in for it here, "
    "is always strongly typed"
)
_HARMLESS = re.compile("CUDA driver|Failed attempt to rename|name is already in use")
"""These are logged whether the step works or not."""
_NOISE = re.compile(r"^\S+: Error Code \d+: [\w ]+ \(|\[[A-Z_]+\]-\[[^]]*\]-\[[^]]*\]:? ?|\s*In \w+ at /\S+:\d+\)?|\)$")
"""Error codes, layer names and places in TensorRT's own source."""
_TYPES = re.compile(r"\b(Float|Half|BFloat16|Int32|Int64|Int8|UInt8|Bool|FP8|FP4|Int4)\b")


def causes(logged: list[str]) -> list[str]:
    if full := next(filter(OUT_OF_MEMORY.search, logged), None):
        raise OutOfResources(full[:300])
    return [message for message in dict.fromkeys(logged) if not _HARMLESS.search(message)]


def plain(logged: list[str], error: Exception) -> str:
    """TensorRT's first complaint, of which the rest and the exception are effects."""
    if found := causes(logged):
        return _NOISE.sub("", found[0]).strip()[:400].rstrip(".")
    return raised(error)


def raised(error: Exception) -> str:
    """The bindings' refusal of an argument runs over many lines, and its first says nothing."""
    refusal = re.match(r"(\w*)\(\): incompatible \w+ arguments.*Invoked with: (.*)", str(error), re.DOTALL)
    if not refusal:
        return brief(error).rstrip(".")
    given = " ".join(re.sub(r"<[\w.]*\.(\w+) object at \w+>", r"\1", refusal[2]).split())
    what = f"{refusal[1]}()" if refusal[1] else "layer option"
    return f"the converter gives TensorRT's {what} a value of a type that it does not take: {given[:200]}"


def is_about_two_float_types(message: str) -> bool:
    """Whether the complaint is only that two tensors have different floating-point types."""
    types = set(_TYPES.findall(message))
    return len(types) > 1 and types <= {"Float", "Half", "BFloat16"}
