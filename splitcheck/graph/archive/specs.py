"""Input and output structures. torch imports modules that these name, so only plain containers are kept."""

import json
from typing import Any

from torch._export.serde import schema

from splitcheck.graph.archive import bounds, text_rules

_SEQUENCES = ("builtins.tuple", "builtins.list")
_MAPPINGS = ("builtins.dict", "collections.OrderedDict")


def make_plain(program: schema.ExportedProgram) -> list[str]:
    """Turn every other class into a tuple of its fields, which gives the same graph. Returns the classes' names."""
    replaced: list[str] = []
    for entry in program.graph_module.module_call_graph:
        if signature := entry.signature:
            inputs = _plain(json.loads(signature.in_spec)[1], replaced, 0)
            outputs = _plain(json.loads(signature.out_spec)[1], replaced, 0)
            _check_keys(inputs)
            for keywords in inputs["children_spec"][1:]:  # these become the parameter names of generated code
                for name in json.loads(keywords["context"] or "[]") or ():
                    text_rules.identifier(str(name))
            signature.in_spec = json.dumps([1, inputs])
            signature.out_spec = json.dumps([1, outputs])
    return sorted(set(replaced))


def _plain(spec: dict[str, Any], replaced: list[str], depth: int) -> dict[str, Any]:
    if depth > bounds.NESTING:
        raise bounds.over("levels of nesting", bounds.NESTING)
    kind = spec["type"]
    keys = None
    if kind is None:
        return {"type": None, "context": None, "children_spec": []}
    if kind in _MAPPINGS:
        keys = json.loads(spec["context"])
    if kind not in _SEQUENCES and not (isinstance(keys, list) and all(isinstance(key, str | int) for key in keys)):
        replaced.append(str(spec["context"] if kind == "collections.namedtuple" else kind))
        kind = "builtins.tuple"
        keys = None
    children = [_plain(child, replaced, depth + 1) for child in spec["children_spec"]]
    return {"type": kind, "context": json.dumps(keys), "children_spec": children}


def _check_keys(spec: dict[str, Any]) -> None:
    """The keys of inputs are pasted into guard code."""
    for key in json.loads(spec["context"] or "[]") or ():
        text_rules.quotable(str(key))
    for child in spec["children_spec"]:
        _check_keys(child)
