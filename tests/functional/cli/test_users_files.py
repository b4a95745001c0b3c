"""Scripts, saved outputs and samples: nothing of the user's is lost, and nothing is skipped without a word."""

import io
import pickle
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import splitcheck
from tests.support.models import export

pytest.importorskip("tensorrt_rtx")
VERIFY = ("verify", "model.pt2", "--policy", "stock", "--min-block-size", 1)
FIX = ("fix", "model.pt2", "--output", "fixed.pt2", "--device", "cuda", "--min-block-size", 1)
SAMPLE = {"inputs_0": torch.rand(4), "inputs_1": torch.rand(4)}


@pytest.fixture(scope="module")
def program():
    return export(torch.sub, *SAMPLE.values())


@pytest.fixture(autouse=True)
def model(program, cli):
    torch.export.save(program, "model.pt2")


def save_samples(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(SAMPLE, path)


def cases(run):
    return [case["name"] for case in run.model["results"][0]["verification"]["cases"]]


def test_a_script_is_replaced_only_as_it_was_written(cli):
    script = Path("compile.py")
    assert cli(*FIX, "--script", script).code == 0
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert cli(*FIX, "--script", script).code == 0
    edited = script.read_text() + "serve(compiled)\n"
    script.write_text(edited)
    run = cli(*FIX, "--script", script)
    assert run.code == 2
    assert "edited" in run.words
    assert script.read_text() == edited


def saved(key):
    return sorted(torch.load(path)[key] for path in Path("out").glob("*.pt"))


def test_models_whose_paths_end_alike_keep_their_own_outputs(cli):
    models = [Path(site, "night" * 15, "model.pt2") for site in ("north", "south")]
    for path in models:
        path.parent.mkdir(parents=True)
        shutil.copy("model.pt2", path)
        assert cli("verify", path, *VERIFY[2:], "--save-outputs", "out").code == 0
    assert len(list(Path("out").iterdir())) == 2
    assert saved("model") == list(map(str, models))


def test_one_model_that_is_listed_twice_keeps_both_outputs(cli):
    Path("audits.yaml").write_text("models: [model.pt2, {path: model.pt2, precision: float16}]")
    assert cli("batch", "audits.yaml", *VERIFY[2:], "--save-outputs", "out").code == 0
    assert len(list(Path("out").iterdir())) == 2


def test_an_earlier_runs_outputs_go_and_the_users_files_stay(cli):
    save_samples("clips/a.pt", "clips/b.pt", "clips/c.pt")
    assert cli(*VERIFY, "--inputs", "clips", "--save-outputs", "out").code == 0
    _, second, third = sorted(Path("out").iterdir())
    copied = Path(shutil.copy(second, second.with_suffix(".kept.pt")))
    torch.save({"case": "mine"}, third)
    assert cli(*VERIFY, "--inputs", "absent.pt", "--save-outputs", "out").code == 2
    assert saved("case") == ["a.pt", "b.pt", "b.pt", "mine"]
    assert cli("verify", Path("model.pt2").resolve(), *VERIFY[2:], "--save-outputs", "out").code == 0
    assert saved("case") == ["b.pt", "mine", "the exported sample"]
    assert copied.exists()


def test_outputs_that_are_saved_among_the_samples_are_no_samples(cli):
    save_samples("clips/a.pt")
    for _ in range(2):
        assert cases(cli(*VERIFY, "--inputs", "clips", "--save-outputs", "clips/out", "--format", "json")) == ["a.pt"]


def test_a_folder_of_samples_is_read_whole_and_what_is_skipped_is_counted(cli):
    save_samples("clips/a.pt", "clips/night/b.pt", "clips/.cache/old.pt")
    safetensors.torch.save_file(SAMPLE, "clips/night/c.safetensors")
    Path("clips/night/again").symlink_to("..")
    Path("clips/labels.csv").write_text("a,b")
    run = cli(*VERIFY, "--inputs", "clips", "--format", "json")
    assert cases(run) == ["a.pt", "b.pt", "c.safetensors"]
    assert any("skipped 2 files: clips/.cache, clips/labels.csv" in note for note in run.model["notes"])


@pytest.mark.parametrize("given", ["clips", "clips/*.pt"])
def test_a_dangling_link_among_the_samples_fails(given, cli):
    save_samples("clips/a.pt")
    Path("clips/loud.pt").symlink_to("unmounted/loud.pt")
    run = cli(*VERIFY, "--inputs", given)
    assert run.code == 2
    assert "clips/loud.pt is a link to unmounted/loud.pt" in run.words


def test_safetensors_are_never_taken_in_order(cli):
    safetensors.torch.save_file({"right": torch.rand(4), "left": torch.rand(4)}, "pair.safetensors")
    run = cli(*VERIFY, "--inputs", "pair.safetensors")
    assert run.code == 2
    assert "lacks the input inputs_0" in run.words


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.mark.parametrize(
    ("name", "data", "says"),
    [
        ("cat.png", written(lambda file: Image.new("RGB", (2, 2)).save(file, "PNG")), "is a picture"),
        ("cat.pt", written(lambda file: Image.new("RGB", (2, 2)).save(file, "JPEG")), "is a picture"),
        ("batch.pkl", pickle.dumps(SAMPLE), "is a pickle"),
        ("clip.pt", POINTER, "git lfs pull"),
        ("clip.npy", POINTER, "git lfs pull"),
        ("ragged.npy", written(lambda file: np.save(file, np.array([None, 1]))), "array of objects"),
        ("cut.pt", written(lambda file: torch.save(SAMPLE, file))[:300], "is damaged"),
        ("meta.pt", written(lambda file: torch.save([torch.ones(4, device="meta")] * 2, file)), "a meta tensor"),
    ],
    ids=["png", "jpeg", "pickle", "pointer", "pointer as npy", "objects", "cut short", "meta"],
)
def test_what_is_no_sample_is_called_what_it_is(name, data, says, cli):
    Path(name).write_bytes(data)
    run = cli(*VERIFY, "--inputs", name)
    assert run.code == 2
    assert says in run.words
    assert "weights_only" not in run.words
    assert "allow_pickle" not in run.words


def test_a_meta_tensor_in_memory_is_wrong_usage(program):
    with pytest.raises(splitcheck.UsageError, match="a meta tensor"):
        splitcheck.verify(program, inputs=(torch.ones(4), torch.ones(4, device="meta")))


def test_the_gate_takes_the_samples_that_a_glob_gave(cli):
    save_samples(*(f"clips/day{number}.pt" for number in range(9)))
    torch.save({"epoch": 3}, "clips/checkpoint.pt")
    gate = cli(*FIX, "--inputs", "clips/day*.pt", "--format", "json").model["fix"]["gate_command"]
    gated = cli(*shlex.split(gate)[1:], "--policy", "stock", "--format", "json")
    assert gated.code == 0
    assert len(cases(gated)) == 9


def test_the_gate_runs_where_samples_were_in_memory(program, cli):
    save_samples("a.pt")
    report = splitcheck.fix(
        program, output="fixed.pt2", inputs=["a.pt", SAMPLE], device="cuda", min_block_size=1
    ).report
    gated = cli(*shlex.split(report.models[0].fix.gate_command)[1:], "--policy", "stock", "--format", "json")
    assert gated.code == 0
    assert cases(gated) == ["a.pt"]
    assert any("leaves out the samples that were given in memory" in note for note in report.models[0].notes)


def test_the_gate_passes_a_file_in_which_equal_values_give_another_index(cli):
    torch.export.save(export(lambda x: x.relu().kthvalue(2)[1] * 2.0, torch.randn(8, 6)), "model.pt2")
    fix = cli(*FIX, "--format", "json").model["fix"]
    assert fix["rewrites"][0]["caveat"]
    assert cli(*shlex.split(fix["gate_command"])[1:], "--policy", "stock").code == 0
