"""`--ship-as`: Torch-TensorRT's own save, load and bare engine."""

import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.core.jobs import ROUTES
from splitcheck.graph.interface import losses, written
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.report import Binding
from splitcheck.toolchain.patches.hollow_engines import hollow_engines
from splitcheck.toolchain.quiet import quiet
from tests.support.archives import labelled_cuda
from tests.support.models import export, module
from tests.support.no_device import device_answered
from tests.support.running import audit_without_advice

pytest.importorskip("tensorrt_rtx")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(4, 4))

    def forward(self, x):
        self.state.copy_(self.state * 0.9 + x)
        return self.state.relu() + 1


class Stateless(nn.Module):
    def forward(self, x):
        return x.relu() + 1


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 8, 4))

    def forward(self, new):
        self.keys[:, :, 3:4] = new
        return self.keys.sum(2) * 2


def plain():
    return export(lambda x: x.sin() * 2, torch.rand(2, 4), dynamic=({0: Dim("batch", min=1, max=8)},))


def shipped(program, routes=ROUTES, **settings):
    report = audit_without_advice(program, "stock", ship_as=routes, min_block_size=1, settings=settings)
    return report, {found.route: found for found in report.models[0].results[0].shipping}


def verdicts(routes):
    return [found.verdict for found in routes.values()]


def ways_out(found):
    return [way.type_this for way in found.ways_out]


def test_a_plain_model_ships_every_way_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    report, routes = shipped(plain(), cache_built_engines=True, immutable_weights=False, engine_cache_dir=str(tmp_path))
    assert report.exit_code == 0
    assert verdicts(routes) == ["works"] * 3
    assert routes["engine"].bindings == (
        Binding("inputs_0", "input", "float32", (-1, 4), (1, 4), (8, 4)),
        Binding("output0", "output", "float32", (-1, 4)),
    )
    assert [path for path in tmp_path.rglob("*") if path.suffix in (".pt2", ".bin")] == []
    assert all("saved-no-retrace" in renderer(name)(report) for name in SUFFIXES)


def test_require_full_compilation_breaks_saving_and_a_plain_audit_says_so():
    report, routes = shipped(plain(), ["saved", "engine"], require_full_compilation=True)
    assert report.exit_code == 1
    assert verdicts(routes) == ["fails", "works"]
    assert ways_out(routes["saved"]) == ["require_full_compilation=False"]
    audit = shipped(plain(), [], require_full_compilation=True)[0]
    assert audit.exit_code == 0
    assert "save() refuses" in audit.models[0].notes[0]


def test_a_bare_engine_would_ignore_autocast():
    _, routes = shipped(plain(), "engine", enable_autocast=True, autocast_low_precision_type="float16")
    assert verdicts(routes) == ["fails"]
    assert ways_out(routes["engine"]) == ["--ship-as saved"]


def test_an_output_that_is_none():
    _, routes = shipped(export(lambda x: (x.sin() * 2, None), torch.rand(4)))
    assert verdicts(routes) == ["works", "fails", "fails"]
    assert ways_out(routes["engine"]) == ["--ship-as saved"]


@pytest.mark.slow
def test_state_is_saved_and_a_bare_engine_loses_it():
    _, routes = shipped(module(Stateful(), torch.rand(4, 4)))
    assert verdicts(routes) == ["works", "works", "fails"]
    assert "writes to state" in routes["engine"].message


@pytest.mark.slow
def test_fix_makes_a_cache_ship_as_an_engine_and_its_call_runs(tmp_path):
    program = module(Cache(), torch.rand(1, 2, 1, 4))
    routes = shipped(program, ["saved", "engine"])[1]
    assert routes["saved"].verdict == "works"
    assert ways_out(routes["engine"]) == ["lift_mutable_buffers=True"]
    report = splitcheck.fix(
        program, ship_as="engine", min_block_size=1, device="cpu", output=tmp_path / "cache.pt2"
    ).report
    found = report.models[0].fix
    assert report.exit_code == 0
    assert found.shipping[0].verdict == "works"
    assert found.settings["lift_mutable_buffers"] is True
    with quiet(), hollow_engines() as bindings, device_answered():
        exec(found.compile_call, {})
    assert tuple(bindings) == found.shipping[0].bindings
    assert (tmp_path / "cache.engine").exists()


def test_the_printed_saving_call_keeps_a_dynamic_batch(tmp_path):
    report = splitcheck.fix(
        plain(), ship_as="saved", min_block_size=1, device="cpu", output=tmp_path / "plain.pt2"
    ).report
    with quiet(), hollow_engines(), device_answered():
        exec(report.models[0].fix.compile_call, {})
        saved = torch.export.load(tmp_path / "plain.trt.pt2")
    assert [sizes.upper for sizes in saved.range_constraints.values()] == [8]


@pytest.mark.slow
def test_a_split_cuda_export_from_yaml(cli, pt2):
    labelled_cuda(pt2("thumbnailer"), "model.pt2")
    Path("audits.yaml").write_text("version: 1\nmodels: [{path: model.pt2, policies: stock, ship_as: [saved, engine]}]")
    run = cli("batch", "audits.yaml", "--advice", "none", "--format", "json")
    assert run.code == 1
    assert [found["verdict"] for found in run.model["results"][0]["shipping"]] == ["works", "fails"]
    assert cli(pt2("whole"), "--ship-as", "onnx").code == 2


@pytest.mark.parametrize(
    ("body", "writes"),
    [
        (lambda x: x[0].mul_(2), True),
        (lambda x: x.float().flatten().mul_(2), True),
        (lambda x: x.double().mul_(2), False),
        (lambda x: x.T.contiguous().mul_(2), False),
    ],
)
def test_a_write_to_a_copy_is_no_write_to_the_input(body, writes):
    assert bool(written(export(body, torch.rand(3, 4)))) == writes


@pytest.mark.slow
def test_a_file_that_loses_a_dynamic_size_fails():
    program = export(lambda x: x.var(1), torch.rand(2, 12), dynamic=({1: Dim("length", min=2, max=64)},))
    found = shipped(program, "saved-no-retrace")[1]["saved-no-retrace"]
    assert found.verdict == "fails"
    assert "one size in the file" in found.message


def test_lifting_buffers_does_not_pass_state_that_is_no_cache():
    routes = shipped(module(Stateful(), torch.rand(4, 4)), "engine", lift_mutable_buffers=True)[1]
    assert verdicts(routes) == ["fails"]


@pytest.mark.slow
def test_diff_ships_the_new_side_as_the_old_one_was():
    old, _ = shipped(module(Stateless(), torch.rand(4, 4)), ["engine"])
    assert splitcheck.diff(old, module(Stateless(), torch.rand(4, 4))).models[0].gate.passed
    (violation,) = (
        splitcheck.diff(old, module(Stateful(), torch.rand(4, 4)), min_block_size=1).models[0].gate.violations
    )
    assert violation.message.startswith("shipping as engine fails")


def test_a_write_to_another_buffer_does_not_stand_for_a_lost_one():
    stateful = module(Stateful(), torch.rand(4, 4))
    cache = module(Cache(), torch.rand(1, 2, 1, 4))
    assert list(losses(stateful, stateful, {"state"}, False)) == []
    assert list(losses(stateful, cache, {"keys"}, False)) == ["the model writes to state, and the file to keys"]


@pytest.mark.slow
def test_a_bare_engine_is_verified_as_it_ships():
    rows = torch.tensor([0, 2])
    columns = torch.tensor([-1, -2])
    program = export(lambda x, i, j: x[i, j] * 2, torch.arange(12.0).view(3, 4), rows, columns)
    for routes, verdict in ((["saved"], "agrees"), (["engine"], "differs"), (["saved", "engine"], "differs")):
        (result,) = splitcheck.verify(program, "stock", ship_as=routes).models[0].results
        assert result.verification.verdict == verdict


def test_a_full_disk_is_no_fault_of_the_model(cli):
    torch.export.save(plain(), "model.pt2")
    Path("full.py").write_text("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    assert cli("model.pt2", "--min-block-size", 1, "--ship-as", "saved", "--import", "full").code == 0
