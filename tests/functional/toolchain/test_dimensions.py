"""Derived and unbounded dimensions, sizes that depend on the data, and --range."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from splitcheck.core.jobs import Options
from splitcheck.errors import UsageError
from splitcheck.graph.archive.load import open_model
from splitcheck.graph.execution.inputs import model_inputs
from splitcheck.toolchain.install.upstream import upstream
from tests.functional.graph.test_real_files import summary
from tests.support.archives import labelled_cuda
from tests.support.models import export
from tests.support.reference import compiled_partition
from tests.support.running import audit_without_advice

STOCK = ("--policy", "stock", "--min-block-size", 1, "--format", "json")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, 2, 1)
        self.up = nn.Conv2d(7, 3, 3, padding=1)

    def forward(self, image):
        low = F.max_pool2d(self.down(image), 2).lgamma()
        return self.up(torch.cat([image, F.interpolate(low, scale_factor=4.0)], 1))


class Strided(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1, 8)

    def forward(self, image):
        return self.conv(image).lgamma() + 1


DERIVED = {
    "times 32": (UNet, (2, 3, 64, 96), {0: Dim("n", max=4), 2: 32 * Dim("h", min=2, max=9), 3: 32 * Dim("w", max=9)}),
    "times 8 plus 1": (Strided, (1, 3, 33, 8), {2: 8 * Dim("h", min=2, max=16) + 1}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DERIVED)
def test_derived_dimensions_audit_as_in_memory_and_build(name, cli):
    net, shape, dynamic = DERIVED[name]
    program = torch.export.export(net().eval(), (torch.rand(shape),), dynamic_shapes=(dynamic,))
    torch.export.save(program, "model.pt2")
    in_memory = audit_without_advice(program, min_block_size=1)
    for path in ("model.pt2", labelled_cuda("model.pt2", Path("cuda.pt2"))):
        loaded = audit_without_advice(path, min_block_size=1)
        assert summary(loaded) == summary(in_memory)
        assert loaded.models[0].results[0].crossing_bytes == in_memory.models[0].results[0].crossing_bytes > 0
    run = cli("build", "model.pt2", "--range", "image:2=33,64,96", *STOCK)
    (result,) = run.model["results"]
    assert run.code == 0
    assert len(result["builds"]) == 2
    assert result["cautions"] == []
    assert "has no effect" in run.model["notes"][0]


def test_the_size_of_a_derived_dimension(tmp_path):
    rows = Dim("rows", min=2, max=16)
    program = export(lambda x, y: x[1::8] + y, torch.rand(33), torch.rand(4), dynamic=({0: 8 * rows + 1}, {0: rows}))
    torch.export.save(program, tmp_path / "model.pt2")
    with open_model(tmp_path / "model.pt2") as model:
        assert [len(given) for given in model_inputs(model, Options(sizes={"inputs_0:0": 41}))] == [41, 5]
        with pytest.raises(UsageError, match="17 to 129 in steps of 8"):
            model_inputs(model, Options(sizes={"inputs_0:0": 40}))


@pytest.fixture
def audio(cli):
    def save(body=lambda x: x.sin() * 2, length=16000):
        torch.export.save(export(body, torch.rand(2, length), dynamic=({1: Dim.DYNAMIC},)), "audio.pt2")
        return "audio.pt2"

    return save


@pytest.mark.slow
@pytest.mark.parametrize("partitioner", ["use_fast_partitioner=true", "use_fast_partitioner=false"])
def test_an_unbounded_dimension_is_warned_of_and_a_range_mends_it(partitioner, audio, cli):
    run = cli(audio(), "--set", partitioner, *STOCK)
    (caution,) = run.model["results"][0]["cautions"]
    assert run.code == 0
    assert (caution["code"], caution["raises"]) == ("unbounded-dimension", "compile")
    assert cli("audio.pt2", "--set", partitioner, "--max-engines", 1, *STOCK).code == 1
    assert "4,096. The exported size is 16,000, so compile() raises" in caution["message"]
    assert "--range inputs_0:1=MIN,OPT,MAX" in caution["message"]
    with pytest.raises(ValueError, match="max=4096"):
        compiled_partition("audio.pt2", min_block_size=1)
    assert cli("build", "audio.pt2", *STOCK).code == 1
    run = cli("build", "audio.pt2", "--range", "inputs_0:1=100,16000,48000", *STOCK)
    assert run.code == 0
    assert run.model["results"][0]["cautions"] == []


@pytest.mark.slow
def test_ranges_in_yaml_and_the_warning_in_annotations(audio, cli):
    assert "::warning title=splitcheck%3A unbounded-dimension" in cli(audio(), *STOCK[:4], "--format", "github").out
    for typed in ("[100, 16000, 48000]", "'100,16000,48000'"):
        Path("audits.yaml").write_text(f"models: [{{path: audio.pt2, build: true, ranges: {{'inputs_0:1': {typed}}}}}]")
        assert cli("batch", "audits.yaml", *STOCK).code == 0


def test_a_range_does_not_reach_a_computed_size_after_a_cut(audio, cli):
    run = cli(audio(lambda x: x.repeat(1, 2).lgamma() + 1, 100), "--range", "inputs_0:1=10,100,900", *STOCK)
    (caution,) = run.model["results"][0]["cautions"]
    assert caution["raises"] is None
    assert "Dimension 1 of lgamma, which enters an engine, has no upper bound" in caution["message"]


@pytest.mark.slow
def test_a_range_that_compile_would_lose_is_warned_of(cli):
    program = torch.export.export(nn.Conv1d(1, 2, 3), (torch.rand(1, 1, 16000),), dynamic_shapes=({2: Dim.DYNAMIC},))
    torch.export.save(program, "model.pt2")
    assert "--range input:2=" in cli("model.pt2", *STOCK).out
    run = cli("build", "model.pt2", "--range", "input:2=100,16000,48000", *STOCK)
    (caution,) = run.model["results"][0]["cautions"]
    assert run.code == 1
    assert (caution["code"], caution["raises"]) == ("range-ignored", "compile")
    given = upstream().Input(min_shape=(1, 1, 100), opt_shape=(1, 1, 16000), max_shape=(1, 1, 48000))
    with pytest.raises(ValueError, match="Invalid optimization profile"):
        compiled_partition("model.pt2", inputs=[given], min_block_size=1)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("inputs_0:0=1,2", "MIN,OPT,MAX"),
        ("inputs_0:0=4,2,8", "rising order"),
        ("inputs_0:1=1,2,8", "mean 'inputs_0:0'"),
        ("inputs_0:0=1,2,9", "outside the exported one"),
        ("inputs_0:0=3,4,8", "must hold the exported size, 2"),
    ],
)
def test_a_wrong_range(typed, says, pt2, cli):
    run = cli(pt2("dynamic_batch"), "--range", typed)
    assert run.code == 2
    assert says in run.err


@pytest.mark.slow
def test_a_size_from_the_data_is_unknown_and_the_advised_converter_takes_it(cli):
    torch.export.save(export(lambda x: x[x > 0.5].lgamma() + 1, torch.rand(8)), "model.pt2")
    model = cli("model.pt2", *STOCK).model
    assert model["results"][0]["crossing_bytes"] is None
    assert "unknown" in cli("model.pt2", *STOCK[:4]).out
    (advice,) = model["advice"]
    Path("advised.py").write_text(
        "import torch\nfrom torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter\n"
        f"{advice['steps'][0]['type_this']}\ndef convert(ctx, target, args, kwargs, name): ...\n"
    )
    assert cli("model.pt2", "--import", "advised", *STOCK).model["results"][0]["engines"] == advice["engines"] == 1
