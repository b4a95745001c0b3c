"""Fails unless the log of examples/start.sh has the output and the compile() call that docs/start.md shows."""

import re
import sys
from pathlib import Path

log = " ".join(Path(sys.argv[1]).read_text("utf-8").split())
page = Path("docs/start.md").read_text("utf-8").partition("## 2.")[2]
shown = "…".join(re.findall(r"```(?:text|python)\n(.*?)```", page, re.DOTALL)).split("…")
if missing := [part for part in shown if " ".join(part.split()) not in log]:
    sys.exit(f"{log[-6000:]}\n\ndocs/start.md shows what was not printed: {missing}")
