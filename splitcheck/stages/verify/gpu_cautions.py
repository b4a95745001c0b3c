"""What a GPU may add to the simulation's error. It is no verdict, as TensorRT may pick other kernels."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.judging import judge
from splitcheck.stages.verify.runners.original import Original
from splitcheck.stages.verify.runners.run import KEEP_WIDE
from splitcheck.stages.verify.runners.simulated import SimulatedModel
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
        if self.setting == KEEP_WIDE:
            return f"Caution: {self.message}, which float16 cannot hold. Try `splitcheck fix` to keep it in float32."
        return f"Caution: {self.message}. Set {self.setting}=True."


def emulated_cautions(model: SimulatedModel, original: Original, case: Case) -> Iterator[GpuCaution]:
    for kernels, (setting, risk) in _EMULATED.items():
        is_ruled_out = getattr(model.subject.lowered.settings, setting)
        lacks_tf32 = kernels == Kernels.TF32 and location().target == "rtx-turing"
        if is_ruled_out or lacks_tf32 or not model.can_use(kernels):
            continue
        judgements = judge(functools.partial(model, kernels=kernels), original.run(case))
        if faults := [found.fault for judgement in judgements for found, _ in judgement.faults.values()]:
            yield GpuCaution(setting, f"{risk}. With that emulated, {faults[0]}")
