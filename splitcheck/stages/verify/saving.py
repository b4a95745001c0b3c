"""`--save-outputs`: a file for each case, so that people can apply a measure of their own."""

import io
import re
from pathlib import Path

import torch

from splitcheck.core import files, overwrite
from splitcheck.graph.execution.on_host import own_copy
from splitcheck.stages.verify.judging import Judgement
from splitcheck.stages.verify.outputs import Outputs


class OutputFolder:
    def __init__(self, folder: Path, *labels: str) -> None:
        """`labels` tell these files from those of another model, release or policy in the same run."""
        self._folder = folder
        self._labels = labels
        self._count = 0

    def save(self, judgement: Judgement, outputs: Outputs) -> None:
        case = judgement.original.case
        rows = list(outputs.pairs(case.inputs, judgement.original.outcome, judgement.run.outcome))
        contents = {
            "format": overwrite.OUTPUTS_MARK,
            "case": case.name,
            "inputs": {node.name: own_copy(value) for node, value in zip(outputs.inputs, case.inputs, strict=True)},
            "original": {watched.name: own_copy(expected) for watched, expected, _ in rows},
            "simulated": {watched.name: own_copy(actual) for watched, _, actual in rows},
        }
        self._count += 1
        words = (*self._labels, f"{self._count:03}", case.name.removesuffix(".pt"))
        path = self._folder / (".".join(re.sub(r"[^\w=-]+", "-", word).strip("-")[-60:] for word in words) + ".pt")
        overwrite.check_replaceable(path, overwrite.OUTPUTS)
        data = io.BytesIO()  # torch's writer aborts the process where a disk is full
        torch.save(contents, data)
        with files.replacing(path) as scratch:
            scratch.write_bytes(data.getbuffer())
