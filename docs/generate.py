"""Writes the files that are made from the code: python docs/generate.py"""

import json
from pathlib import Path

from splitcheck.core.reasons import CATALOGUE
from splitcheck.core.topics import TERMS
from splitcheck.runner.config.file import Config
from splitcheck.stages.fix.rules import RULES

ROOT = Path(__file__).parents[1]
REASONS = """<!-- Written by docs/generate.py from splitcheck/core/reasons.py. -->
# Reasons

Each operator that runs in PyTorch lists every reason that applies. A `torch.cond` carries the reasons of the nodes in
its branches. `splitcheck explain REASON` prints the same text.
""" + "".join(f"\n## {code}\n\n{entry.meaning}\n\n{entry.what_to_do}\n" for code, entry in CATALOGUE.items())
REWRITES = """<!-- Written by docs/generate.py from splitcheck/stages/fix/rules/. -->
# The rules of `fix`

[`splitcheck fix`](fix.md) tries these in order. `splitcheck explain RULE` prints the same text.
""" + "".join(f"\n## {name}\n\n{rule.explanation}\n\n{rule.terms}\n" for name, rule in RULES.items())
GLOSSARY = """<!-- Written by docs/generate.py from splitcheck/core/topics.py. -->
# Glossary

`splitcheck explain TERM` prints the same text.

""" + "".join(f"- **{term}.** {meaning}\n" for term, meaning in TERMS.items())


def loosened(schema):
    """The schema also allows a single value for a list, and a bare path for a model."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: loosened(value) for key, value in schema.items() if key != "title"}
    if schema.get("type") == "array" and "items" in schema:
        item = schema.pop("items")
        item = {"anyOf": [item, {"type": "string"}]} if item.get("$ref", "").endswith("/Entry") else item
        schema["anyOf"] = [{"type": schema.pop("type"), "items": item}, item]
    return schema


def config_schema():
    """For editors. YAML reads a version such as 2.14 as a number."""
    schema = loosened(Config.model_json_schema())
    for properties in (schema["$defs"][model]["properties"] for model in ("Defaults", "Entry")):
        for key in ("compute_capability", "releases", "tensorrt_version"):
            properties[key]["anyOf"].append({"type": "number"})
        properties["releases"]["anyOf"].append({"items": {"type": ["number", "string"]}, "type": "array"})
    anchors = {r"^(x[-_]|\.)": {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "patternProperties": anchors, **schema}


GENERATED = {
    ROOT / "docs" / "glossary.md": GLOSSARY,
    ROOT / "docs" / "reference" / "reasons.md": REASONS,
    ROOT / "docs" / "reference" / "rules.md": REWRITES,
    ROOT / "configs" / "schema.json": json.dumps(config_schema(), indent=1) + "\n",
}

if __name__ == "__main__":
    for path, text in GENERATED.items():
        path.write_text(text, encoding="utf-8")
