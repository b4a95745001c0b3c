"""`--save-outputs`: a file for each case, so that people can apply a measure of their own."""

import io
import re
from pathlib import Path

import torch

from splitcheck.core import files, overwrite
from splitcheck.core.jobs import Job
from splitcheck.graph.execution.on_host import Outcome, own_copy
from splitcheck.stages.verify.runners.original import OriginalRun
from splitcheck.toolchain.install.locate import describe


class OutputFolder:
    def __init__(self, job: Job, policy: str) -> None:
        assert job.save_outputs
        self._folder = Path(job.save_outputs)
        self._model = job.path
        release = [_word(describe(job.toolchain).name)] if job.toolchain.named else []
        self._labels = (_word(job.path.removesuffix(".pt2")), job.outputs_id, *release, _word(policy))
        self._count = 0

    def save(self, name: str, call: OriginalRun, simulated: Outcome) -> None:
        case = call.case
        outputs = call.original.outputs
        rows = list(outputs.pairs(case.inputs, call.expected, simulated))
        self._count += 1
        path = self._folder / ".".join((*self._labels, f"{self._count:03}", _word(name.removesuffix(".pt")), "pt"))
        contents = {
            "format": overwrite.OUTPUTS_MARK,
            "file": path.name,
            "model": self._model,
            "case": name,
            "inputs": {node.name: own_copy(value) for node, value in zip(outputs.inputs, case.inputs, strict=True)},
            "original": {watched.name: own_copy(expected) for watched, expected, _ in rows},
            "simulated": {watched.name: own_copy(actual) for watched, _, actual in rows},
        }
        overwrite.check_replaceable(path, overwrite.OUTPUTS)
        data = io.BytesIO()  # torch's writer aborts the process where a disk is full
        torch.save(contents, data)
        with files.replacing(path) as scratch:
            scratch.write_bytes(data.getbuffer())


def _word(text: str) -> str:
    """Its end, as a part of a file's name. The limit on a name is in bytes."""
    plain = re.sub(r"[^\w=-]+", "-", text)
    return plain.encode()[-60:].decode(errors="ignore").strip("-") or "unnamed"
