"""The policies that a model is partitioned under."""

from collections.abc import Iterable
from dataclasses import dataclass

from splitcheck.errors import UsageError, suggestion

ANTIALIAS_SETTING: dict[str, bool | None] = {"off": False, "default": None, "all": True}
"""The value of `convert_antialiased_resize` that each word stands for."""


@dataclass(frozen=True)
class Policy:
    """A choice of resize and uint8 rules. A rule that is None stays as the toolchain has it."""

    name: str
    antialias: str | None = None
    uint8: bool | None = None


STOCK = Policy("stock")
NAMED = {
    policy.name: policy
    for policy in (STOCK, Policy("off", "off", False), Policy("default", "default", True), Policy("all", "all", True))
}
MATRIX = {
    name: Policy(name, antialias, uint8 == "on")
    for antialias in ANTIALIAS_SETTING
    for uint8 in ("off", "on")
    for name in [f"antialias={antialias},uint8={uint8}"]
}


def meaning(name: str) -> str:
    """What a policy does, in one line for a report."""
    if policy := MATRIX.get(name):
        resizes = {"off": "no", "default": "small bilinear", "all": "all"}[policy.antialias or "off"]
        uint8 = "also" if policy.uint8 else "no"
        return f"{resizes} antialiased resizes in engines, and {uint8} uint8 casts and selects"
    return {
        "stock": "what you get today, with your Torch-TensorRT and your settings",
        "off": "no antialiased resize and no uint8 step goes into an engine",
        "default": "proposed, not released: small bilinear resizes and uint8 casts fuse",
        "all": "every antialiased resize of a fixed size, and uint8 casts, are fused",
    }.get(name, "a policy of a newer splitcheck")


def parse_policies(names: Iterable[str]) -> tuple[Policy, ...]:
    """The policies that the names stand for, in order and once each."""
    joined: list[str] = []
    for name in names:  # in a YAML list, the comma of a combination splits it in two
        if joined and "=" in name and "=" in joined[-1] and "," not in name + joined[-1]:
            joined[-1] += f",{name}"
        else:
            joined.append(name)
    return tuple(dict.fromkeys(policy for name in joined for policy in _parse(name)))


def _parse(typed: str) -> Iterable[Policy]:
    parts = "".join(typed.lower().split()).split(",")
    if len(parts) > 1 and all(part in NAMED for part in parts):
        return [NAMED[part] for part in parts]
    name = ",".join(sorted(parts))
    known = NAMED | MATRIX
    if name == "matrix":
        return MATRIX.values()
    if name not in known:
        hint = suggestion(name, MATRIX if "=" in name else [*NAMED, "matrix"])
        raise UsageError(f"Unknown policy '{typed}'.{hint}")
    return [known[name]]
