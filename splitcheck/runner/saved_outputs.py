"""`--save-outputs`: names that tell the models in a folder apart, and clearing away a model's earlier results."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from splitcheck.core import files
from splitcheck.core.attempts import IN_MEMORY
from splitcheck.core.jobs import Job
from splitcheck.core.overwrite import is_saved_outputs_under_its_own_name
from splitcheck.errors import SplitcheckError


def with_outputs_ids(jobs: Sequence[Job]) -> list[Job]:
    """A config can list one model twice, with other settings. The second then gets a number."""
    seen: Counter[object] = Counter()
    named = []
    for job in jobs:
        if not job.save_outputs:
            named.append(job)
            continue
        outputs_id = _model_id(job)
        entry = Path(job.save_outputs).resolve(), outputs_id, job.toolchain
        seen[entry] += 1
        if seen[entry] > 1:
            outputs_id += f".{seen[entry]}"
        named.append(job.model_copy(update={"outputs_id": outputs_id}))
    return named


def _model_id(job: Job) -> str:
    """It goes by the way from the folder to the model, which stays the same in another checkout."""
    assert job.save_outputs
    way = job.path
    if job.path != IN_MEMORY:
        model = Path(job.path).parent.resolve() / Path(job.path).name
        way = files.relative(model, Path(job.save_outputs).resolve())
    return blake3(os.fsencode(way)).hexdigest()[:10]


class EarlierOutputs:
    """The files that earlier runs saved for the job's model. They stay until there are new ones."""

    def __init__(self, job: Job, reads: Sequence[Path]) -> None:
        self._job = job
        self._reads = reads
        self._before = self._files()

    def remove(self) -> None:
        now = self._files()
        unchanged = [path for path, version in now.items() if self._before.get(path) == version]
        if len(unchanged) == len(now):
            return
        reads = {path.resolve() for path in self._reads}
        for path in unchanged:
            try:
                if path.resolve() not in reads and is_saved_outputs_under_its_own_name(path):
                    path.unlink(missing_ok=True)
            except OSError as error:
                raise SplitcheckError(f"Cannot remove {path}, of an earlier run: {error.strerror}.") from error

    def _files(self) -> dict[Path, tuple[int, int]]:
        """Each with what changes when it is written again."""
        if not self._job.save_outputs:
            return {}
        versions = {}
        for path in Path(self._job.save_outputs).glob(f"*.{_model_id(self._job)}.*.pt"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                versions[path] = stat.st_ino, stat.st_mtime_ns
        return versions
