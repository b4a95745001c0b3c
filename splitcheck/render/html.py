import jinja2

from splitcheck import wording
from splitcheck.render.document import document
from splitcheck.report import Report


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("splitcheck.render", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"size": wording.size, "counted": wording.count, "kind": lambda block: type(block).__name__}
    return environment.get_template("page.html.jinja").render(blocks=list(document(report)), report=report)
