"""The Python API."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.jobs import Job
from splitcheck.policies import NAMED, parse_policies
from splitcheck.report import Report

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def audit(
    model: "str | os.PathLike[str] | ExportedProgram",
    policies: str | Iterable[str] = tuple(NAMED),
    *,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_pickle: bool = False,
) -> Report:
    """Partition a .pt2 file or an exported program under each policy. The program is left as it was.

    `settings` are keywords of `torch_tensorrt.dynamo.compile`. Raises `UsageError` for a wrong argument, and
    `SplitcheckError` where the model cannot be audited. It patches Torch-TensorRT while it runs, so do not call it
    while another thread audits or compiles.
    """
    from torch.export import ExportedProgram

    from splitcheck import pipeline
    from splitcheck.archive.load import Model
    from splitcheck.toolchain.locate import describe
    from splitcheck.toolchain.settings import check_settings

    if not isinstance(model, str | os.PathLike | ExportedProgram):
        raise UsageError(
            f"audit() takes a path or an ExportedProgram, not {type(model).__name__}. Call torch.export.export first."
        )
    chosen = parse_policies([policies] if isinstance(policies, str) else policies) or tuple(NAMED.values())
    block_size = {} if min_block_size is None else {"min_block_size": min_block_size}
    path = "<exported program>" if isinstance(model, ExportedProgram) else os.fspath(model)
    toolchain = describe()
    job = Job(path, chosen, check_settings({**(settings or {}), **block_size}), allow_pickle=allow_pickle)
    found = pipeline.run(job, model=Model(model) if isinstance(model, ExportedProgram) else None)
    if found.error is not None:
        raise (UsageError if found.wrong_usage else SplitcheckError)(f"{path}: {found.error}")
    return Report(toolchain=toolchain, models=(found,))


@contextmanager
def policy(name: str) -> Iterator[None]:
    """Within the block, `torch_tensorrt.dynamo.compile` partitions and converts as the audit of this policy showed.

    The policy takes the place of the `convert_antialiased_resize` setting. Whatever partitions or converts must
    happen inside: a refit too, and the first call of a model from `torch.compile`. It holds for the whole process, and
    where blocks overlap the newest applies.
    """
    chosen = parse_policies([name])
    if len(chosen) != 1:
        raise UsageError(f"'{name}' stands for {len(chosen)} policies, and a compile takes one.")
    from splitcheck.toolchain.patches.policy import BLOCKS

    with BLOCKS.opened(chosen[0]):
        yield
