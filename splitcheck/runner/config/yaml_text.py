"""From a YAML file, however it was saved, to plain data with line numbers.

Every scalar stays a string until validation knows what it should be. So `off` can be a policy and `8.10` keeps its
zero, where a YAML loader would make them False and 8.1.
"""

import codecs
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from splitcheck.errors import UsageError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32

KeyPath = tuple[str | int, ...]


@dataclass
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[tuple[int, str]] = field(default_factory=list)

    def line(self, place: KeyPath) -> int:
        """The line of the place, or of the nearest one around it that the file has."""
        return next((self.lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self.lines), 1)

    def complain(self, place: KeyPath, message: str) -> None:
        self.problems.append((self.line(place), message))


def read_yaml(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config. List the models with globs.")
    document = Document()
    try:
        text = _decode(raw).replace("\xa0", " ")  # pasted from a web page
        _check_depth(text)
        roots = [root for root in yaml.compose_all(text, yaml.SafeLoader) if root.value]
        if len(roots) > 1:
            raise _refusal(roots[1], "there is a second document here; join the two")
        document.data = _Flattener(document).value(roots[0], ()) if roots else {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "\\t" in str(error.problem):
            hint = "Indent with spaces."
        else:
            hint = "Check the indentation, and quote values that start with * or hold a colon."
        raise UsageError(f"{path}:{line}: {error.problem}. {error.note or hint}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise UsageError(f"{path} is not a text file. Give the YAML file, saved as UTF-8.") from error
    return document


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(json.detect_encoding(raw)).rstrip("\x1a\0")  # it knows byte order marks, and UTF-16 with none
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF8).decode("cp1252")


def _refusal(at: Any, problem: str, way_out: str = " ") -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark, note=way_out)


def _check_depth(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _refusal(event, f"this is nested over {MAX_DEPTH} levels deep")


class _Flattener:
    """Expands aliases and merge keys, counting as it goes, since they can grow exponentially."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._count = 0

    def value(self, node: yaml.Node, at: KeyPath, depth: int = 0) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise _refusal(
                node, f"the aliases expand to over {MAX_VALUES:,} values, or without end", "Use `defaults` and globs."
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise _refusal(node, f"the tag {node.tag} has no meaning here", "Remove it.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            self._document.lines |= {(*at, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self.value(item, (*at, index), depth + 1) for index, item in enumerate(node.value)]
        if node.tag.endswith(":null") and node.value:
            return None
        return node.value

    def _mapping(self, node: yaml.MappingNode, at: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in sorted(node.value, key=lambda pair: not pair[0].tag.endswith(":merge")):
            if key.tag.endswith(":merge"):
                sources = item.value if isinstance(item, yaml.SequenceNode) else [item]
                for source in sources:
                    if not isinstance(source, yaml.MappingNode):
                        raise _refusal(source, "only a mapping can be merged with <<")
                    merged = self.value(source, at, depth) | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal(key, "a key must be a word")
            name = key.value.strip().lower().replace("-", "_")
            line = key.start_mark.line + 1
            if name in own:
                message = f"'{key.value}' is already set on line {self._document.lines[*at, name]}. Keep one of them."
                self._document.problems.append((line, message))
            self._document.lines[*at, name] = line
            own[name] = self.value(item, (*at, name), depth)
        return merged | own
