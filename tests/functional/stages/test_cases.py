"""The inputs that `verify` and `fix` try: samples as people save them, the ends of each range, and state."""

import collections
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.graph.execution import samples
from splitcheck.stages.verify import sizes
from tests.support.models import export, module
from tests.support.verifying import in_float16, seeded, verified

pytest.importorskip("tensorrt_rtx")
HALF = ("--policy", "stock", "--precision", "float16", "--min-block-size", 1)


class Masked(nn.Module):
    def forward(self, image, mask):
        return image * (image.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * mask


MASK = torch.ones(4, 16)
QUIET = {"mask": MASK, "image": seeded(4, 16)}
LOUD = {"mask": MASK, "image": seeded(4, 16) * 900}


@pytest.fixture(scope="module")
def masked():
    return module(Masked(), QUIET["image"], MASK)


@pytest.fixture
def folder(masked, cli):
    torch.export.save(masked, "model.pt2")
    Path("clips").mkdir()
    for name, sample in {"a": QUIET, "loud": LOUD, "z": QUIET}.items():
        torch.save(sample, f"clips/{name}.pt")
    Path("clips/README.md").write_text("no sample")


@pytest.mark.parametrize("given", ["clips", "clips/*.pt", "clips/a.pt --inputs clips/loud.pt --inputs clips/z.pt"])
def test_the_worst_sample_decides_and_is_named(given, folder, cli):
    run = cli("verify", "model.pt2", *HALF, "--inputs", *given.split(), "--format", "json")
    found = run.model["results"][0]["verification"]
    assert run.code == 1
    assert [tuple(case.values()) for case in found["cases"]] == [
        ("a.pt", "agrees"),
        ("loud.pt", "differs"),
        ("z.pt", "agrees"),
    ]
    assert found["outputs"][0]["case"] == "loud.pt"
    assert found["message"].startswith("with loud.pt")


def test_one_recipe_holds_for_every_sample(folder, cli):
    fix = cli("fix", "model.pt2", "--output", "fixed.pt2", *HALF[2:], "--inputs", "clips", "--format", "json")
    assert [case["verdict"] for case in fix.model["fix"]["verification"]["cases"]] == ["agrees"] * 3
    Path("audits.yaml").write_text("models: [{path: model.pt2, inputs: [clips/a.pt, 'clips/l*'], verify: true}]")
    assert cli("batch", "audits.yaml", *HALF).code == 1


def test_no_samples_is_an_error(folder, cli):
    Path("empty").mkdir()
    assert cli("verify", "model.pt2", "--inputs", "empty").code == 2
    assert cli("verify", "model.pt2", "--inputs", "clips/*.npz").code == 2


def test_samples_are_not_kept(masked, monkeypatch):
    alive = weakref.WeakSet()
    most = []

    def read_entries(path, read=samples.read_entries):
        entries = read(path)
        alive.add(entries[0].value)
        most.append(len(alive))
        return entries

    monkeypatch.setattr(samples, "read_entries", read_entries)
    found = verified(masked, inputs=((seeded(4, 16, seed=seed), MASK) for seed in range(20)))
    assert len(found.cases) == 20
    assert max(most) <= 5


@pytest.mark.parametrize(
    "sample",
    [
        {"inputs": LOUD},
        ((LOUD["image"],), {"mask": MASK}),
        LOUD | {"labels": torch.arange(4), "id": "clip 7"},
        {name: tensor.numpy() for name, tensor in LOUD.items()},
        {name: tensor.double() for name, tensor in LOUD.items()},
        collections.UserDict(LOUD),
    ],
    ids=["one level down", "args and kwargs", "more keys", "numpy", "float64", "a mapping class"],
)
def test_a_sample_as_people_save_it_gives_the_same_verdict(sample, masked):
    found = verified(masked, precision="float16", inputs=[sample])
    assert found.verdict == "differs"
    assert found.outputs[0].relative_error == 1


def test_a_tokenizers_output():
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")

    class Lookup(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids) * attention_mask[..., None]

    ids = torch.tensor([[1, 2]], dtype=torch.int32)
    encoding = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).encode("a")
    data = {"input_ids": ids.long(), "token_type_ids": ids * 0, "attention_mask": np.ones((1, 2), bool)}
    batch = transformers.BatchEncoding(data, encoding)
    (model,) = splitcheck.verify(module(Lookup(4, 4), ids, ids * 0 + 1), "stock", inputs=batch).models
    assert model.gate.passed
    assert "inputs[0] also has token_type_ids, which the model does not take." in model.notes
    assert "inputs[0] has input_ids as int64, which was cast to int32." in model.notes


@pytest.mark.parametrize(
    ("sample", "says"),
    [
        ({"image": MASK, "masks": MASK}, "lacks the input mask; it has masks"),
        (QUIET | {"mask": MASK[:2]}, r"has float32\[2, 16\] for mask, and the model takes float32\[4, 16\]"),
        (QUIET | {"mask": MASK.double() * 1e300}, "has float64"),
        ({"first": QUIET, "second": LOUD}, "twice"),
        (QUIET | {"file": Path("a.wav")}, r"the class pathlib\S*Path.*torch\.save\(\{"),
    ],
)
def test_a_sample_that_does_not_fit_is_named(sample, says, masked):
    with pytest.raises(splitcheck.UsageError, match=says):
        verified(masked, inputs=sample)


def test_numbers_are_kept_and_held_to_the_export():
    program = export(
        lambda x, count, none, fixed: x * count * fixed, seeded(4), 3, None, 2, dynamic=(None, Dim.DYNAMIC, None, None)
    )
    assert verified(program, precision="float16", inputs=(seeded(4), 5, None, 2)).verdict == "agrees"
    assert verified(program, precision="float16", inputs=(seeded(4), 10**6, None, 2)).verdict == "differs"
    with pytest.raises(splitcheck.UsageError, match="export has fixed that at 2"):
        verified(program, inputs=(seeded(4), 5, None, 7))
    with pytest.raises(splitcheck.UsageError, match="has int64"):
        verified(export(torch.neg, torch.ones(2, dtype=torch.int32)), inputs=torch.tensor([1, 2**40]))


def positions(x):
    return x + (torch.arange(x.shape[0]).float() * 1.1).sin()


def test_the_top_of_the_range_that_the_engine_is_built_for():
    dynamic = ({0: Dim("length", max=8192)},)
    found = in_float16(positions, seeded(8), dynamic=dynamic)
    assert found.message.startswith("with inputs_0:0=8192")
    narrower = in_float16(positions, seeded(8), dynamic=dynamic, ranges={"inputs_0:0": (2, 8, 12)})
    assert narrower.verdict == "agrees"
    assert narrower.sizes == ("inputs_0:0 from 2 to 12",)


def test_the_bottom_of_the_range():
    dynamic = ({0: Dim("length", min=4, max=2000)},)
    found = in_float16(lambda x: (x / x.shape[0] * 400).square(), seeded(900) * 9, dynamic=dynamic)
    assert found.message.startswith("with inputs_0:0=4,")


def test_the_gates_line_says_how_far_the_budget_reached(monkeypatch):
    monkeypatch.setattr(sizes, "MOST_BYTES", 2**20)
    program = export(lambda x: (x[:, None] * x).mean(1), seeded(8), dynamic=({0: Dim("length", max=10**5)},))
    report = splitcheck.verify(program, "stock", min_block_size=1)
    assert report.exit_code == 0
    assert "Sizes verified: inputs_0:0 from 1 to 511 (its range is 1 to 100,000)" in " ".join(str(report).split())
    assert [caution.code for caution in report.models[0].results[0].cautions] == ["too-many-elements"]


def test_a_size_at_which_the_original_fails_is_a_note():
    table = seeded(40)
    found = verified(export(lambda x: x + table[torch.arange(x.shape[0])], seeded(8), dynamic=({0: Dim("n", max=64)},)))
    assert found.verdict == "agrees"
    assert found.notes == ("The original itself fails at inputs_0:0=64, on inputs made from the sample.",)
    assert found.sizes == ("inputs_0:0 from 1 to 32 (its range is 1 to 64)",)


def test_inputs_that_we_make_cause_no_unchecked(tmp_path):
    def body(table, slots):
        return table.index_put((slots,), torch.arange(slots.shape[0])) + 1

    inputs = torch.zeros(16, dtype=torch.int64), torch.tensor([7, 2, 9])
    program = export(body, *inputs, dynamic=(None, {0: Dim("count", max=32)}))
    assert verified(program).verdict == "agrees"
    assert verified(program, inputs=(inputs[0], torch.tensor([7, 7, 9]))).verdict == "unchecked"
    program.example_inputs = None
    assert verified(program).verdict == "agrees"


def test_a_sample_that_does_not_run_hides_no_other():
    table = seeded(4) * 900
    found = in_float16(
        lambda at: table[at].square(), torch.tensor([0, 1]), inputs=[torch.tensor([0, 9]), torch.tensor([1, 2])]
    )
    assert {case.name: case.verdict for case in found.cases} == {"inputs[0]": "unchecked", "inputs[1]": "differs"}


@pytest.mark.parametrize(("floor", "codes"), [(1e-10, ["constant-underflows"]), (1e-5, [])])
def test_a_floor_that_float16_cannot_hold(floor, codes):
    program = export(lambda x: x.square().clamp(min=floor).log10(), seeded(64) + 5)
    (result,) = splitcheck.audit(program, "stock", precision="float16", min_block_size=1).models[0].results
    assert [caution.code for caution in result.cautions] == codes
    assert splitcheck.audit(program, "stock", min_block_size=1).models[0].results[0].cautions == ()


def test_fix_keeps_such_a_floor_in_float32_for_inputs_that_it_was_not_given():
    filters = seeded(8, 64).abs()
    program = export(lambda x: (filters @ F.softshrink(x, 1e-9).square()).clamp(min=1e-10).log10(), seeded(64, 9))
    fixed = splitcheck.fix(program, precision="float16", min_block_size=1)
    quiet = [seeded(64, 9, seed=1) / 5000, torch.zeros(64, 9)]
    assert verified(program, precision="float16", inputs=quiet).verdict == "differs"
    assert verified(fixed.program, settings=fixed.settings, inputs=quiet).verdict == "agrees"


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("energy", torch.zeros(4).half())

    def forward(self, x):
        self.energy.copy_(self.energy + x.square())
        return x * (self.energy + 1).rsqrt()


@pytest.mark.parametrize(("level", "verdicts"), [(9, ["agrees"] * 4), (160, ["agrees", "agrees", "differs"])])
def test_a_model_with_state_is_called_several_times(level, verdicts):
    found = verified(module(Accumulating(), (seeded(4) + level).half()))
    assert [case.verdict for case in found.cases] == verdicts
