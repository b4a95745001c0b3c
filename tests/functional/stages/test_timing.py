"""Everything around the GPU, on real callables. The numbers here are CPU times, and stand for nothing."""

import itertools
import json
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from splitcheck.core.attempts import no_progress
from splitcheck.core.jobs import Options
from splitcheck.core.policies import NAMED
from splitcheck.errors import UsageError
from splitcheck.gate.judge import judge
from splitcheck.gate.limits import Limits
from splitcheck.graph.archive.load import open_model
from splitcheck.graph.execution.bench import Variant
from splitcheck.graph.execution.difference import difference
from splitcheck.graph.execution.inputs import model_inputs
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.report import Difference, ModelReport, Report, Toolchain
from splitcheck.stages.diagnose.results import result_of
from splitcheck.stages.timing.statistics import interleaved, speedup
from splitcheck.stages.timing.variants import with_timings
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.on_gpu import flattened, placed, unchecked_module
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner


def wall_clock(call, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) * 1000 / repeats


def test_rounds_are_interleaved_after_a_warm_up():
    calls = []
    variants = {name: Variant(lambda name=name: nullcontext(lambda: calls.append(name))) for name in "abc"}
    samples = interleaved(variants, wall_clock, rounds=3, warmup=5)
    assert "".join(name for name, _ in itertools.groupby(calls)) == "abc" + "abc" + "bca" + "cab"
    assert calls[:7] == ["a"] * 6 + ["b"]
    assert [len(sample) for sample in samples.values()] == [3, 3, 3]


@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "faster"), (0.9, "slower"), (1.0, "no clear difference")])
def test_the_verdict_sees_through_drift_that_both_share(factor, verdict):
    random = np.random.default_rng(1)
    heat = np.linspace(1, 3, 30)
    found = speedup(
        "split", list(heat * factor * random.lognormal(0, 0.05, 30)), list(heat * random.lognormal(0, 0.05, 30))
    )
    assert found.verdict == verdict
    assert found.low <= factor <= found.high


def test_equal_variants_are_seldom_called_different():
    random = np.random.default_rng(2)
    verdicts = [speedup("split", *random.lognormal(0, 0.1, (2, 30)).tolist()).verdict for _ in range(200)]
    assert verdicts.count("no clear difference") >= 180


def test_differences():
    levels = torch.tensor([1, 2, 3, 4], dtype=torch.uint8)
    values = torch.tensor([1.0, float("nan")])
    assert difference({"a": levels, "b": values}, [levels.clone(), values.clone()]) == Difference(True, 0, 0)
    assert difference(levels, torch.tensor([1, 2, 3, 0], dtype=torch.uint8)) == Difference(False, 4, 0.25)
    assert difference(torch.tensor(0.0), torch.tensor(-0.0)) == Difference(False, 0)
    assert difference(values, torch.ones(2)) == difference(values, torch.ones(3)) == Difference(False, None)


def test_inputs_come_from_the_user_the_samples_or_a_seed(pt2, tmp_path):
    with open_model(pt2("dynamic_batch")) as model:
        assert torch.equal(
            model_inputs(model, Options())[0], torch.export.load(pt2("dynamic_batch")).example_inputs[0][0]
        )
        first, again, other = (
            model_inputs(model, Options(sizes={"inputs_0:0": 5}, seed=seed))[0] for seed in (1, 1, 2)
        )
        assert first.shape == (5, 3, 16, 16)
        assert torch.equal(first, again)
        assert not (torch.equal(first, other))
        np.save(tmp_path / "mine.npy", first.numpy())
        assert torch.equal(model_inputs(model, Options(inputs=tmp_path / "mine.npy"))[0], first)
        torch.save(torch.ones(3), tmp_path / "wrong.pt")
        wrong = {
            "outside the exported range": Options(sizes={"inputs_0:0": 50}),
            "inputs_0:0": Options(sizes={"x:0": 2}),
            "the model takes": Options(inputs=tmp_path / "wrong.pt"),
        }
        for says, options in wrong.items():
            with pytest.raises(UsageError, match=says):
                model_inputs(model, options)


def test_each_variant_gets_buffers_of_its_own(pt2):
    with open_model(pt2("cache")) as model:
        inputs = model_inputs(model, Options())
        first, second = (placed(model.program, "cpu").module(check_guards=False)(*inputs) for _ in range(2))
        assert torch.equal(first, second)


@pytest.mark.parametrize("name", ["keywords", "cache"])
def test_a_variant_takes_and_gives_flat_tuples_and_checks_no_input(name, pt2):
    original = torch.export.load(pt2(name))
    args, kwargs = original.example_inputs
    with open_model(pt2(name)) as model:
        module = unchecked_module(flattened(placed(model.program, "cpu")))
        found = module(*model_inputs(model, Options()))
    assert type(found) is tuple
    assert difference(original.module()(*args, **kwargs), found).identical is True
    assert len(module._forward_pre_hooks) == 0
    assert not (hasattr(module, "_guards_fn"))


class CountingBench:
    """Runs the real model eagerly for every variant, and charges each call by how often it is cut."""

    device = "a test device"

    def __init__(self, model):
        self.prepared = []
        self._charge = 0
        self._run = lambda: model.program.module()(*model_inputs(model, Options()))

    def prepare(self, policy):
        self.prepared.append(policy and policy.name)
        charge = {None: 30.0, "stock": 40.0, "default": 20.0}[self.prepared[-1]]
        output = self._run() + (0.25 if charge == 20 else 0)

        def call():
            self._charge = charge
            return output

        return Variant(
            lambda: nullcontext(call), policy and 2_000_000, tensorrt=policy and "11.4", runtime=policy and "C++"
        )

    def clock(self, call, repeats):
        call()
        return self._charge

    def peak_bytes(self, call):
        return 1000


@pytest.fixture(scope="module")
def timed(pt2):
    with open_model(pt2("thumbnailer")) as model:
        partitioner = Partitioner(lower(CompileCall(model.program, Ranges(model.program, {}), {"min_block_size": 1})))
        bench = CountingBench(model)
        policies = tuple(NAMED.values())[1:]
        report = ModelReport("model.pt2", results=tuple(result_of(partitioner, policy) for policy in policies))
        return bench, with_timings(
            report, partitioner, Options(policies=[policy.name for policy in policies], rounds=6), bench, no_progress
        )


def test_each_distinct_partition_is_compiled_once_and_compared_with_the_split_one(timed):
    bench, report = timed
    off, default, all_ = (result.timing for result in report.results)
    assert bench.prepared == [None, "stock", "default"]
    assert default == all_
    assert [(speedup.over, speedup.ratio, speedup.verdict) for speedup in default.speedups] == [
        ("stock", 2, "faster"),
        ("eager", 1.5, "faster"),
    ]
    assert [(speedup.over, speedup.verdict) for speedup in off.speedups] == [("eager", "slower")]
    assert off.against_eager.identical is True
    assert default.against_eager.max_error == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("limit", "passes", "fails"), [("max_ms", 20, 19), ("min_speedup", 2, 2.1), ("max_error", 0.3, 0.2)]
)
def test_gates(limit, passes, fails, timed, audited):
    assert judge(timed[1], Limits(**{limit: passes}), ["default"]).passed
    assert [violation.rule for violation in judge(timed[1], Limits(**{limit: fails}), ["default"]).violations] == [
        limit.replace("_", "-")
    ]
    assert not judge(audited("whole").models[0], Limits(**{limit: passes}), ["stock"]).passed


@pytest.mark.parametrize("name", SUFFIXES)
def test_every_format_shows_the_timing_and_the_device(name, timed):
    text = renderer(name)(Report(toolchain=Toolchain("2", "2"), models=(timed[1],)))
    assert "a test device" in text
    assert "20.0" in text
    assert "11.4" in text
    assert "C++" in text


class GraphsBench(CountingBench):
    """Entering CUDA graphs runs the model, as Torch-TensorRT's warm-up does, and fails under stock."""

    def prepare(self, policy):
        state = torch.zeros(())

        def call():
            self._charge = 10.0
            return state.add_(1)

        def with_graphs():
            call()
            if policy.name == "stock":
                raise RuntimeError("it needs an output allocator")
            return nullcontext(call)

        return Variant(with_graphs, without_graphs=call) if policy else Variant(lambda: nullcontext(call))


def test_cuda_graphs_change_no_compared_output_and_their_failure_costs_no_timing(pt2):
    with open_model(pt2("thumbnailer")) as model:
        partitioner = Partitioner(lower(CompileCall(model.program, Ranges(model.program, {}))))
        policies = (NAMED["stock"], NAMED["default"])
        report = ModelReport("model.pt2", results=tuple(result_of(partitioner, policy) for policy in policies))
        report = with_timings(
            report,
            partitioner,
            Options(policies=[policy.name for policy in policies], rounds=6),
            GraphsBench(model),
            no_progress,
        )
    timings = [result.timing for result in report.results]
    assert [(timing.cuda_graphs, timing.against_eager.identical) for timing in timings] == [(False, True), (True, True)]
    assert report.notes == (
        "stock was timed without CUDA graphs, which fail on it: RuntimeError: it needs an output allocator",
    )


@pytest.mark.skipif(machine.has_gpu(), reason="this machine can time engines")
def test_with_no_gpu_nothing_is_timed(pt2, cli, tmp_path):
    (tmp_path / "timed.yaml").write_text(f"models: [{{path: '{pt2('whole')}', gate: {{max_ms: 1000}}}}]")
    for run in (cli("time", pt2("whole")), cli("batch", "timed.yaml")):
        assert run.code == 3
        assert run.out == ""
        assert "`splitcheck build` works" in run.err


@pytest.mark.gpu
@pytest.mark.parametrize("extra", [[], ["--cuda-graphs"]])
def test_on_a_gpu(extra, pt2):
    command = [
        sys.executable,
        "-m",
        "splitcheck",
        "time",
        pt2("thumbnailer"),
        "--min-block-size",
        "1",
        "--format",
        "json",
        *extra,
    ]
    (model,) = json.loads(subprocess.check_output(command))["models"]
    assert model["eager"]["median_ms"] > 0
    for result in model["results"]:
        assert result["timing"]["median_ms"] > 0
        assert result["timing"]["against_eager"]["max_error"] < 0.01
