import dataclasses
import html.parser
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from splitcheck.gate.judge import judge
from splitcheck.gate.limits import Limits
from splitcheck.render import github, junit, markdown, terminal
from splitcheck.render import html as html_format
from splitcheck.render.blocks import Item, Items, Line, Strip, said_once, without_small_print
from splitcheck.render.document import footer
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.report import Caution, ModelReport, Segment, Source
from splitcheck.runner.merge import merge

HOSTILE = "[red]<script>x</script>|`a`**b** [l](http://h) @team 100%,\x1b[2J\x00\ud800\n::error::made up ##[error]"


def gated(report, **limits):
    return dataclasses.replace(
        report,
        models=tuple(
            dataclasses.replace(model, gate=judge(model, Limits(**limits), ["stock"])) for model in report.models
        ),
    )


@pytest.fixture(scope="module")
def hostile(audited):
    report = audited("thumbnailer")
    model = report.models[0]
    source = Source(HOSTILE, 3, HOSTILE)
    stock = dataclasses.replace(
        model.results[0],
        fallbacks=tuple(
            dataclasses.replace(fallback, source=source, module=HOSTILE) for fallback in model.results[0].fallbacks
        ),
    )
    model = dataclasses.replace(
        model, path=HOSTILE, results=(stock,), notes=(HOSTILE, "::error::made up", "# no heading")
    )
    return gated(dataclasses.replace(report, models=(model, model, ModelReport(HOSTILE, HOSTILE))), max_engines=1)


class Tags(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names = set()
        self.attributes = set()
        self.text = ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", SUFFIXES)
def test_no_format_passes_a_control_character_on(name, hostile):
    assert not re.search(rb"[\x00-\x09\x0b-\x1f]", renderer(name)(hostile).encode())


def test_text_stays_text_in_the_terminal(hostile):
    text = terminal.render(hostile, width=200)
    assert "[red]<script>x</script>|`a`**b**" in text
    assert not re.search(r"^\s*::|##\[", text, re.MULTILINE)


def test_text_stays_text_in_markdown(hostile):
    page = Tags(MarkdownIt("commonmark").enable("table").render(markdown.render(hostile)))
    assert page.names <= {
        "h2",
        "h3",
        "p",
        "ul",
        "li",
        "strong",
        "br",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert "[red]<script>x</script>|`a`**b** [l](http" in page.text
    assert "# no heading" in page.text


def test_text_stays_text_in_a_self_contained_page(hostile):
    page = Tags(html_format.render(hostile))
    assert not page.names & {"script", "link", "img"}
    assert "src" not in page.attributes
    assert all(re.fullmatch(r"#model-\w+", each) for each in re.findall(r'href="(.*?)"', html_format.render(hostile)))
    assert "<script>x</script>" in page.text
    assert "float32[1, 3, 20, 26]6.2 kB" in page.text  # a tensor that crosses a cut


def test_junit_is_valid_and_its_names_are_unique(hostile):
    root = ElementTree.fromstring(junit.render(hostile))
    names = [case.get("name") for case in root.iter("testcase")]
    assert len(set(names)) == 3
    assert root.get("tests") == "3"
    assert root.get("failures") == "2"
    assert root.get("errors") == "1"
    assert "found 3 engines; the limit is 1" in root.find(".//failure").text


def test_annotations_are_escaped_and_none_is_lost_past_the_tenth(hostile):
    lines = github.render(dataclasses.replace(hostile, models=hostile.models * 5)).splitlines()
    assert all(
        re.fullmatch(r"::(error|warning|notice) title=[^:,]*(,file=[^:,]*,line=\d+)?::.*", line) for line in lines
    )
    errors = [line for line in lines if line.startswith("::error")]
    assert len(errors) == 10
    assert "6 more" in errors[-1]
    assert "100%25%2C" in errors[0]


def test_a_json_report_reads_back_whole(hostile, tmp_path):
    (tmp_path / "report.json").write_text(renderer("json")(hostile))
    assert vars(merge([tmp_path / "report.json"])) == vars(hostile)


def test_markdown_fits_a_job_summary(audited):
    report = audited("thumbnailer")
    text = markdown.render(dataclasses.replace(report, models=report.models * 900))
    assert len(text.encode()) < 2**20
    assert "Summary" in text


def test_twenty_repeats_are_one_cause_at_80_columns(audited):
    text = terminal.render(audited("many_cuts"))
    assert text.count("no-converter at") == 1
    assert "×20" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("count", [1, 2, 7, 30, 31])
def test_a_strip_has_its_width_and_hides_no_segment_that_fits(count):
    cells = Strip(
        tuple(Segment(("tensorrt", "pytorch")[index % 2], 1 + 500 * (index == 0)) for index in range(count))
    ).cells(30)
    assert sum(len(marks) for _, marks in cells) == 30
    assert len(cells) == min(count, 30)


def test_github_says_where_it_has_to_cut_an_annotation(hostile):
    lines = github.render(dataclasses.replace(hostile, models=hostile.models * 100)).splitlines()
    messages = [line.split("::", 2)[2] for line in lines]
    assert 3500 < max(map(len, messages)) <= 4096
    assert re.search(r"Cut here, with [\d,]+ more lines to go", max(messages, key=len))


def test_a_page_sets_code_as_code_and_draws_no_bar_where_compile_raises(audited):
    report = audited("thumbnailer")
    model = report.models[0]
    results = tuple(dataclasses.replace(result, compile_error="it breaks") for result in model.results)
    model = dataclasses.replace(model, results=results, notes=("Run `splitcheck <fix>`.",))
    page = html_format.render(dataclasses.replace(report, models=(model,)))
    assert "Run <code>splitcheck &lt;fix&gt;</code>." in page
    assert 'class="strip"' not in page
    assert "100%</td>" not in page
    assert ">compile() raises</td>" in page


def test_the_small_print_is_two_lines_until_it_is_asked_for(audited):
    report = audited("thumbnailer")
    brief, verbose = (terminal.render_blocks(footer(report, is_verbose)) for is_verbose in (False, True))
    assert len(brief.splitlines()) == 2
    assert "CUDA-only" not in brief
    assert "CUDA-only" in verbose


def with_notes(report, *notes):
    return dataclasses.replace(report, models=(dataclasses.replace(report.models[0], notes=notes),))


def test_markdown_sets_code_as_code(audited):
    text = markdown.render(with_notes(audited("thumbnailer"), "Run `splitcheck <fix> *.pt2`, or `a|b`. Not `this"))
    page = MarkdownIt("commonmark").render(text)
    assert "Run <code>splitcheck &lt;fix&gt; *.pt2</code>, or <code>a|b</code>. Not `this" in page


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_a_path_under_the_working_folder_is_relative(name, audited):
    here = Path.cwd()
    text = renderer(name)(with_notes(audited("thumbnailer"), f"at {here / 'a.py'}:3, /old{here}/b and {here}2/c"))
    assert text.replace("\\", "").count(str(here)) == 2
    assert "at a.py:3" in text


def test_what_holds_for_several_items_is_said_once():
    remedy, reason = Line("Cast it."), Line("A long reason. " * 8)
    items = [Item(Line("a"), (reason, remedy)), Item(Line("b"), (reason, remedy)), Item(Line("c"), (remedy,))]
    words = " ".join(terminal.render_blocks(said_once(items * 2, shown=9)).split())
    assert words == f"a {reason.text}b For the rest, see a. c For each of these 3 Cast it."


def test_the_cautions_of_one_line_are_one(audited):
    report = audited("thumbnailer")
    left = (Caution("left", f"The weight {name} stays.", name, Source("net.py", 3), "call") for name in "abc")
    result = dataclasses.replace(report.models[0].results[0], cautions=tuple(left))
    report = dataclasses.replace(report, models=(dataclasses.replace(report.models[0], results=(result,)),))
    text = terminal.render(gated(report, max_engines=9))
    assert text.count("compile at net.py:3, as shown below") == text.count("The weight") == 1
    assert "The weight a stays. This line has 2 more like it." in text


def test_small_print_is_left_out():
    small, plain = Line("small", "small"), Line("plain")
    blocks = [small, plain, Items((Item(plain, (small, plain)),))]
    assert list(without_small_print(blocks)) == [plain, Items((Item(plain, (plain,)),))]


@pytest.mark.parametrize("name", ["terminal", "markdown", "html"])
def test_the_gate_comes_first(name, audited):
    text = renderer(name)(gated(audited("thumbnailer"), max_engines=1))
    assert text.index("Gate: FAILED") < text.index("the limit is 1") < text.index("Today") < text.index("Causes")


def test_todays_result_comes_before_an_emulated_one(audited):
    report = audited("thumbnailer")
    model = dataclasses.replace(report.models[0], results=report.models[0].results[2:3], advice=())
    assert terminal.render(dataclasses.replace(report, models=(model,))).splitlines()[1:3] == [
        "Today you get 3 engines and 3 PyTorch segments.",
        "With the policy default (emulated), you would get 1 engine.",
    ]


def test_each_annotation_of_a_cause_has_its_remedy(audited):
    lines = github.render(gated(audited("thumbnailer"), max_engines=1)).splitlines()
    located = [line for line in lines if re.search("max-engines|uint8-|antialias-off", line.split("::")[1])]
    assert len(located) == 4
    assert all("%0A`splitcheck fix` cures it" in line for line in located)
