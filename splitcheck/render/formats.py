"""The formats by name."""

import functools
import importlib
from collections.abc import Callable

from splitcheck.report import Report

SUFFIXES = {"terminal": ".txt", "json": ".json", "markdown": ".md", "junit": ".xml", "github": None, "html": ".html"}
_WITH_SMALL_PRINT = ("terminal", "markdown", "html")


def renderer(name: str, verbose: bool = False) -> Callable[[Report], str]:
    render: Callable[..., str] = importlib.import_module(f"splitcheck.render.{name}").render
    return functools.partial(render, verbose=verbose) if name in _WITH_SMALL_PRINT else render
