"""What a GPU may add to the simulation's error. It is no verdict, as TensorRT may pick other kernels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from splitcheck.stages.verify.findings import Findings
from splitcheck.stages.verify.judging import judge, place_of
from splitcheck.stages.verify.original import OriginalRun
from splitcheck.stages.verify.outputs import Outputs
from splitcheck.stages.verify.simulated import RunOptions, SimulatedModel
from splitcheck.toolchain.install.upstream import location
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels

_EMULATED = {
    Kernels.TF32: ("disable_tf32", "a GPU may run float32 products in TF32"),
    Kernels.FLOAT16_SUMS: ("use_fp32_acc", "a GPU may add up float16 matrix products in float16"),
}


class GpuCaution(NamedTuple):
    setting: str
    """Setting this to True rules it out."""
    message: str

    def __str__(self) -> str:
        return f"Caution: {self.message}. Set {self.setting}=True."


def emulated_cautions(
    model: SimulatedModel, outputs: Outputs, original: OriginalRun, options: RunOptions
) -> Iterator[GpuCaution]:
    for kernels, (setting, risk) in _EMULATED.items():
        is_ruled_out = getattr(model.subject.lowered.settings, setting)
        lacks_tf32 = kernels == Kernels.TF32 and location().target == "rtx-turing"
        if is_ruled_out or lacks_tf32 or not model.can_use(kernels):
            continue
        judgement = judge(model, outputs, original, replace(options, kernels=kernels))
        if faults := [comparison.fault for comparison in judgement.comparisons if comparison.fault]:
            yield GpuCaution(setting, f"{risk}. With that emulated, {faults[0]}")


def overflow_cautions(found: Findings) -> Iterator[GpuCaution]:
    if found.overflowing_sums:
        place = place_of(found.overflowing_sums[0])
        yield GpuCaution("use_fp32_acc", f"the partial sums of {place} overflow if a GPU adds in float16")
