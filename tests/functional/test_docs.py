"""What the README, the docs and the samples show is true."""

import dataclasses
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

import splitcheck
from splitcheck import report
from splitcheck.core.jobs import Options, Toolchains
from splitcheck.core.topics import GUIDES
from splitcheck.gate.limits import Limits
from splitcheck.runner.config.file import read_config
from tests.support import ROOT

README = (ROOT / "README.md").read_text("utf-8")
COMMANDS = re.findall(
    r"^(?:pip install \S+ && )?splitcheck ([^#\n]*)",
    "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)),
    re.MULTILINE,
)
pytestmark = pytest.mark.xdist_group("docs")
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def checkout(cli):
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, folder)
    return cli


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("fixed") / "fixed.pt2"
    splitcheck.fix(ROOT / "examples/camera_encoder.pt2", output=path, precision="float16")
    return path


@pytest.mark.parametrize("command", COMMANDS[1:])
def test_the_readmes_commands(command, checkout, fixed):
    shutil.copy(fixed, "fixed.pt2")
    assert checkout(*shlex.split(command)).code == 0


def test_a_gate_with_the_precision_in_place_of_the_recipe_passes_too(checkout, fixed):
    limits = ("--max-engines", 1, "--max-torch-segments", 0, "--require-verify")
    assert checkout(fixed, "--policy", "stock", "--precision", "float16", *limits).code == 0


def test_the_readmes_output_is_real(checkout):
    shown = re.search(r"```text\n(.*?)```", README, re.DOTALL)[1]
    real = checkout(*shlex.split(COMMANDS[0]))
    assert real.code == 0
    assert all(part in real.out for part in shown.split("…\n"))


@pytest.mark.parametrize("name", ["strict", "baseline", "fleet"])
def test_the_sample_configs_pass(name, checkout):
    run = checkout("batch", f"configs/{name}.yaml")
    assert run.code == 0
    assert "Gate: passed" in run.out
    assert "matches nothing" not in run.out


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_schema_takes_the_samples_and_refuses_a_typo(path):
    schema = json.loads((ROOT / "configs/schema.json").read_text())
    data = yaml.safe_load(path.read_text())
    jsonschema.validate(data, schema)
    assert read_config(path, {})
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"defaults": {"gate": {"max_engine": 1}}}, schema)


def test_generated_files_are_current():
    generated = runpy.run_path(ROOT / "docs/generate.py")["GENERATED"]
    assert all(path.read_text("utf-8") == text for path, text in generated.items() if path.suffix == ".md")
    stored, made = (
        json.loads(text)["$defs"]
        for text in ((ROOT / "configs/schema.json").read_text(), generated[ROOT / "configs/schema.json"])
    )
    assert {name: list(each["properties"]) for name, each in stored.items()} == {
        name: list(each["properties"]) for name, each in made.items()
    }


def test_every_config_key_and_report_key_is_documented():
    gate, format_ = ((ROOT / "docs/reference" / name).read_text("utf-8") for name in ("gate.md", "report.md"))
    assert [
        key for key in (*Options.model_fields, *Toolchains.model_fields, *Limits.model_fields) if f"`{key}`" not in gate
    ] == []
    keys = {
        field.name
        for var in vars(report).values()
        if dataclasses.is_dataclass(var) and var is not report.Check  # a check is derived, and never stored
        for field in dataclasses.fields(var)
    }
    assert [key for key in keys if f"`{key}`" not in format_] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_start_page_is_the_script_that_ci_runs():
    page, script = ((ROOT / name).read_text("utf-8") for name in ("docs/start.md", "examples/start.sh"))
    assert script.endswith("".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)))
    assert (ROOT / "examples/start_export.py").read_text("utf-8") in page


@pytest.mark.parametrize("name", GUIDES)
def test_explain_knows_each_guide_by_every_name(name, cli):
    assert (ROOT / f"docs/guides/{name}.md").exists()
    assert all(f"docs/guides/{name}.md" in cli("explain", other).out for other in (name, *GUIDES[name].also_called))


def test_the_config_in_the_guide_to_ci_passes(checkout, fixed):
    shutil.copy(fixed, "fixed.pt2")
    shutil.copy("examples/camera_encoder.pt2", "model.pt2")
    config = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/guides/ci.md").read_text("utf-8"), re.DOTALL)[1]
    Path("audits.yaml").write_text(config)
    assert checkout("batch", "audits.yaml").code == 0


def test_the_examples_hold_no_absolute_path():
    assert [path.name for path in ROOT.glob("examples/*.pt2") if b'File \\"/' in path.read_bytes()] == []
