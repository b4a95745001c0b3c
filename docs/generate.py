"""Writes the files that are made from the code: python docs/generate.py"""

import json
from pathlib import Path

from splitcheck.config.file import json_schema
from splitcheck.render.catalogue import docs_page

ROOT = Path(__file__).parents[1]
GENERATED = {
    ROOT / "docs" / "reasons.md": docs_page(),
    ROOT / "configs" / "schema.json": json.dumps(json_schema(), indent=1) + "\n",
}

if __name__ == "__main__":
    for path, text in GENERATED.items():
        path.write_text(text, encoding="utf-8")
