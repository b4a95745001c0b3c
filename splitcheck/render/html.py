import hashlib
import html

import jinja2
from markupsafe import Markup

from splitcheck.core import files
from splitcheck.render.blocks import CODE
from splitcheck.render.document import document
from splitcheck.report import Report, human_text


def render(report: Report, verbose: bool = False) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("splitcheck.render", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: human_text.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "size": human_text.size,
        "shown": files.shown,
        "span": human_text.span,
        "counted": human_text.count,
        "anchor": lambda name: f"model-{hashlib.sha256(ascii(name).encode()).hexdigest()[:10]}",
        "with_code": _with_code,
        "kind": lambda block: type(block).__name__,
    }
    return environment.get_template("page.html.jinja").render(blocks=list(document(report, verbose)), report=report)


def _with_code(text: str) -> Markup:
    """Escapes the text, and sets what is between backticks as code."""
    return Markup(CODE.sub(r"<code>\1</code>", html.escape(human_text.printable(files.shown(text)))))


def framed(report: Report) -> str:
    """The page inside a frame, so that its styles do not reach the notebook that shows it."""
    page = html.escape(render(report))
    return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 36em; border: 0; resize: vertical"></iframe>'
