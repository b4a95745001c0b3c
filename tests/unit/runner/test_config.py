from pathlib import Path

import pytest

from splitcheck.errors import UsageError
from splitcheck.runner.config.file import read_config

CLEAN = """\
defaults:
  policies: ["off"]
  settings: {min_block_size: 1, truncate_double: true}
  gate: {max_engines: 1, deny: [uint8-math]}
models:
  - path: "caméra un.pt2"
"""
ANCHORED = """\
x-strict: &strict {max_engines: 9, deny: uint8-math}
models:
  path: caméra un.pt2
  policies: off
  settings: {min_block_size: "1", truncate_double: on}
  gate: {<<: *strict, max_engines: 1}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def requests(content, name="audits.yaml", **overrides):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_config(Path(name), overrides)

    return requests


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace('"', ""),
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        CLEAN.replace("_", "-"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("-math", "_math")
        .replace("defaults", "Defaults")
        .replace("max_engines", "MAX_ENGINES")
        .replace("off", "Off"),
        CLEAN.replace("[", "").replace("]", ""),
        CLEAN.replace("path: ", ""),
        f"---\nversion: 1\n{CLEAN}    gate:\n...\n",
        ANCHORED,
    ],
)
def test_yaml_as_people_type_it(content, read):
    assert read(content) == read(CLEAN)


def test_layers_and_relative_paths(read):
    for name in ("ci/exports/b.pt2", "ci/exports/a.pt2", "ci/ops.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    text = """
defaults:
  imports: [ops]
  settings: {min_block_size: 1, convert_antialiased_resize: null}
  gate: {max_engines: 1, max_torch_segments: 0, baseline: base.json}
models:
  - path: exports/*.pt2
  - path: exports\\b.pt2
    policies: [antialias=off,uint8=on]
    imports: json
    settings: {min_block_size: 2}
    gate: {max_engines: 3, max_torch_segments: null, require_build: yes}
"""
    first, second = read(text, "ci/audits.yaml", gate={"deny": ["rank"]})
    assert first.job.path == "ci/exports/a.pt2"
    assert first.job.covered == ["stock"]
    assert len(first.job.chosen_policies) == 4
    assert first.job.build is False
    assert second.job.path == "ci/exports/b.pt2"
    assert second.job.covered == ["antialias=off,uint8=on"]
    assert second.job.imports == ["ci/ops.py", "json"]
    assert second.job.settings == {"min_block_size": 2, "convert_antialiased_resize": None}
    assert second.limits.model_dump(exclude_defaults=True) == {
        "max_engines": 3,
        "deny": ["rank"],
        "baseline": "ci/base.json",
        "require_build": True,
    }
    assert second.job.build


def test_every_problem_is_reported_with_its_line(read):
    text = """\
defaults:
  polices: [stock]
  settings: {min_blok_size: 1, truncate_double: perhaps}
  gate:
    max_engines: 1
    max-engines: many
models:
  - path: nothing/*.pt2
    policies: [defualt]
    gate:
      deny: [uint8-mth]
      waivers: [{reason: rank, nots: x}]
      max_torch_segments:
  - policies: stock
"""
    with pytest.raises(UsageError) as error:
        read(text)
    expected = [
        (2, "mean 'policies'"),
        (3, "truncate_double"),
        (3, "mean 'min_block_size'"),
        (6, "already set on line 5"),
        (6, "valid integer"),
        (8, "matches no file"),
        (9, "mean 'default'"),
        (11, "mean 'uint8-math'"),
        (12, "'note' is missing"),
        (12, "mean 'note'"),
        (13, "valid integer"),
        (14, "'path' is missing"),
    ]
    for line, (number, says) in zip(str(error.value).splitlines(), expected, strict=True):
        assert line.startswith(f"audits.yaml:{number}: ")
        assert says in line


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 14))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 14))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (ALIASES, "aliases expand"),
        (MERGES, "aliases expand"),
        ("models: &loop [*loop]", "without end"),
        ("[" * 100_000, "nested"),
        ("#" * 2_000_000, "too large"),
        ("models: !!python/object/apply:os.getcwd []", "tag"),
        ("models:\n\t- a.pt2", "spaces"),
        ("models: [*.pt2]", "quote"),
        ("models: [a]\n---\nmodels: [b]", "second document"),
        ("version: 2\nmodels: [a]", "Upgrade"),
        ("", "'models' is missing"),
        ("models: []", "at least 1"),
        ("- a.pt2", "mapping"),
        (b"PK\x03\x04\x81\x00\x00\x00\x07", "not a text file"),
    ],
    ids=range(14),
)
def test_a_file_that_is_no_config(content, says, read):
    with pytest.raises(UsageError, match=says):
        read(content)
