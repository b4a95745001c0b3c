"""The formats by name."""

import importlib
from collections.abc import Callable

from splitcheck.report import Report

SUFFIXES = {"terminal": ".txt", "json": ".json", "markdown": ".md", "junit": ".xml", "github": None, "html": ".html"}


def renderer(name: str) -> Callable[[Report], str]:
    render: Callable[[Report], str] = importlib.import_module(f"splitcheck.render.{name}").render
    return render
