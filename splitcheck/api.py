"""The Python API. It patches the Torch-TensorRT in the caller's process while it runs, so its calls take turns."""

import functools
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from splitcheck import report
from splitcheck.core import files
from splitcheck.core.attempts import IN_MEMORY, Attempt
from splitcheck.core.commands import command_options
from splitcheck.core.policies import parse_policies
from splitcheck.errors import SplitcheckError, UsageError, brief
from splitcheck.render.formats import renderer

if TYPE_CHECKING:
    import torch
    from torch import nn
    from torch.export import ExportedProgram

    Model: TypeAlias = str | os.PathLike[str] | ExportedProgram | nn.Module
    Side: TypeAlias = str | os.PathLike[str] | ExportedProgram | report.Report


@contextmanager
def _isolated() -> Iterator[None]:
    from splitcheck.toolchain.isolation import isolated  # it imports torch

    with isolated():
        yield


class Report(report.Report):
    """A report, with the fields of its JSON. It prints as on a terminal, and a notebook shows it as HTML."""

    def raise_for_gate(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller
        if self.exit_code:
            raise AssertionError(f"The gate failed.\n{self}")

    def __str__(self) -> str:
        return renderer("terminal")(self)

    def _repr_html_(self) -> str:
        from splitcheck.render.html import framed

        return framed(self)


@dataclass(frozen=True)
class Fixed:
    report: Report
    _saved: bytes = field(repr=False)
    """The file as it was written. Its path may hold another model by the time that `program` is read."""

    @functools.cached_property
    def program(self) -> "ExportedProgram":
        """Read by `torch.export.load`, which trusts the file, and needs a GPU for a CUDA export.

        Where the recipe is for the moved program, and this machine has a GPU, it is moved.
        """
        import torch
        from torch.export.passes import move_to_device_pass

        from splitcheck.graph.derived_sizes import mend_derived_sizes
        from splitcheck.toolchain.install.machine import has_gpu

        with _isolated():
            program = torch.export.load(io.BytesIO(self._saved))
            mend_derived_sizes(program)
            if self.report.models[0].device == "cuda" and has_gpu():
                program = move_to_device_pass(program, "cuda:0")
        return program

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords for `torch_tensorrt.dynamo.compile`, with real dtypes and operators."""
        from splitcheck.toolchain.call.keywords import with_real_operators

        (model,) = self.report.models
        assert model.fix and model.toolchain
        settings = with_real_operators(model.fix.settings, model.toolchain.torch_tensorrt)
        if model.exported_on not in ("cpu", "cuda", "cuda:0"):
            settings["device"] = model.exported_on
        return settings


def audit(
    model: "Model",
    policies: str | Iterable[str] = (),
    *,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    gate: Mapping[str, Any] | None = None,
    update_baseline: bool = False,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    ship_as: str | Iterable[str] = (),
    ranges: Mapping[str, tuple[int, int, int]] | None = None,
    allow_pickle: bool = False,
    releases: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    tensorrt_version: str | None = None,
) -> Report:
    """Partition a .pt2 file, an exported program or a module under each policy. The model is left as it was.

    A module is exported with `args`, `kwargs` and `dynamic_shapes`. `gate`, `settings` and `ranges` are as in a config.
    A failed gate is in the report. Raises `UsageError` for a wrong argument, and `SplitcheckError` where the model
    cannot be audited.
    """
    return _answer(**locals())


def build(
    model: "Model",
    policies: str | Iterable[str] = (),
    *,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    gate: Mapping[str, Any] | None = None,
    update_baseline: bool = False,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    ship_as: str | Iterable[str] = (),
    ranges: Mapping[str, tuple[int, int, int]] | None = None,
    allow_pickle: bool = False,
    compute_capability: str | None = None,
    releases: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    tensorrt_version: str | None = None,
) -> Report:
    """As `audit`, and build every engine. One that does not build fails the gate."""
    return _answer(**locals(), **command_options("build"))


def verify(
    model: "Model",
    policies: str | Iterable[str] = (),
    *,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    gate: Mapping[str, Any] | None = None,
    update_baseline: bool = False,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    ship_as: str | Iterable[str] = (),
    ranges: Mapping[str, tuple[int, int, int]] | None = None,
    allow_pickle: bool = False,
    inputs: Any = None,
    save_outputs: str | os.PathLike[str] | None = None,
    releases: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    tensorrt_version: str | None = None,
) -> Report:
    """As `audit`, and simulate the compiled model on the CPU. Any verdict but `agrees` fails the gate.

    `inputs` is a sample or a list of them. Each is a path, or a call: a tensor, a tuple of arguments or a dict of
    keywords. With none, it runs on those that the model was exported with.
    """
    return _answer(**locals(), **command_options("verify"))


@_isolated()
def fix(
    model: "Model",
    *,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    output: str | os.PathLike[str] | None = None,
    script: str | os.PathLike[str] | None = None,
    allow: str | Iterable[str] = (),
    inputs: Any = None,
    save_outputs: str | os.PathLike[str] | None = None,
    ranges: Mapping[str, tuple[int, int, int]] | None = None,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    ship_as: str | Iterable[str] = (),
    allow_pickle: bool = False,
    release: str | None = None,
    target: str | None = None,
) -> Fixed:
    """A rewritten copy of the model, and the settings with which it compiles best. `output` saves the copy."""
    from splitcheck.core.overwrite import PROGRAM, SCRIPT, check_outputs
    from splitcheck.runner.scripts import write_script
    from splitcheck.toolchain.call.text import loading

    if script and not output:
        raise UsageError("A script loads the fixed file, so script= needs output=.")
    source = _exported(model, args, kwargs, dynamic_shapes)
    asked = _asked(
        (),
        min_block_size,
        settings,
        precision=precision,
        device=device,
        recipe=recipe,
        allow_pickle=allow_pickle,
        allow=allow,
    )
    asked |= {"releases": release, "targets": target, "ship_as": ship_as, "ranges": ranges}
    asked |= {"inputs": inputs, "save_outputs": save_outputs} | command_options("fix")
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(source, str):
            original = Path(source)
        else:
            original = _saved(source, Path(scratch, "model.pt2"))
        written = Path(output or Path(scratch, "fixed.pt2"))
        writes = [(written, PROGRAM)]
        if script:
            writes.append((Path(script), SCRIPT))
        check_outputs(writes, [original])
        found = _run(source, asked, attempt=Attempt(original, written))
        if script:
            write_script(found, Path(script))
        if output:
            return Fixed(found, written.read_bytes())
        (only,) = found.models
        assert only.fix
        call = only.fix.compile_call.replace(loading(written), "program = fixed.program")
        unsaved = replace(only, fix=replace(only.fix, output="<fixed program>", compile_call=call, gate_command=None))
        return Fixed(replace(found, models=(unsaved,)), written.read_bytes())


@_isolated()
def diff(
    old: "Side",
    new: "Side",
    policies: str | Iterable[str] = (),
    *,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    allow_pickle: bool = False,
) -> Report:
    """The report of `new`, with the cuts that were added, removed and moved. Its gate fails where `new` is worse.

    A side is a .pt2 file, an exported program, a JSON report or a `Report`.
    """
    from splitcheck.runner.sides import compare_sides

    asked = _asked(
        policies, min_block_size, settings, precision=precision, device=device, recipe=recipe, allow_pickle=allow_pickle
    )
    found = compare_sides(_path_as_text(old), _path_as_text(new), asked, _audit_side)
    return Report(**vars(found))


def _path_as_text(side: "Side") -> Any:
    if isinstance(side, os.PathLike):
        return os.fspath(side)
    return side


def _audit_side(side: Any, asked: dict[str, Any]) -> Report:
    return _run(_exported(side), asked)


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
    from splitcheck.toolchain.install.locate import locate
    from splitcheck.toolchain.install.upstream import loaded
    from splitcheck.toolchain.partitioning.emulation import BLOCKS
    from splitcheck.toolchain.patches.importing import load

    with BLOCKS.suspended():  # importing it would race with another thread's call
        load(loaded() or locate())
    with BLOCKS.opened(chosen[0]):
        yield


@_isolated()
def _answer(
    model: "Model", args: Any, kwargs: Any, dynamic_shapes: Any, update_baseline: bool, **options: Any
) -> Report:
    return _run(_exported(model, args, kwargs, dynamic_shapes), _asked(**options), update_baseline)


def _asked(
    policies: str | Iterable[str], min_block_size: int | None, settings: Mapping[str, Any] | None, **others: Any
) -> dict[str, Any]:
    """Turns the keywords of a function into the keys of a config."""
    block_size = {} if min_block_size is None else {"min_block_size": min_block_size}
    named = [policies] if isinstance(policies, str) else list(policies)
    return {"policies": named, "settings": {**(settings or {}), **block_size}, **others}


def _exported(
    model: "Model", args: Any = None, kwargs: Any = None, dynamic_shapes: Any = None
) -> "str | ExportedProgram":
    import torch

    if not isinstance(model, torch.nn.Module):
        if not isinstance(model, str | os.PathLike | torch.export.ExportedProgram):
            raise UsageError(f"The model must be a path, an exported program or a module, not {type(model).__name__}.")
        if any(argument is not None for argument in (args, kwargs, dynamic_shapes)):
            raise UsageError("args, kwargs and dynamic_shapes go with a module, and this model is already exported.")
        if isinstance(model, torch.export.ExportedProgram):
            return model
        return os.fspath(model)
    if not isinstance(args, tuple | list) and not (args is None and kwargs):
        raise UsageError("To export a module, its inputs are needed as a tuple, such as args=(frame,).")
    try:
        return torch.export.export(model, tuple(args or ()), kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise SplitcheckError(f"torch.export.export fails on the module: {brief(error)}") from error


def _saved(program: "ExportedProgram", path: Path) -> Path:
    """Saves a program that is in memory, since `fix` and worker processes need a file."""
    import torch

    saved = io.BytesIO()  # torch's writer aborts the process where a disk is full
    try:
        torch.export.save(program, saved)
    except Exception as error:
        raise SplitcheckError(f"This needs a program that torch.export.save takes: {brief(error)}") from error
    with files.replacing(path) as scratch:
        scratch.write_bytes(saved.getbuffer())
    return path


def _run(
    source: "str | ExportedProgram",
    asked: dict[str, Any],
    update_baseline: bool = False,
    attempt: Attempt | None = None,
) -> Report:
    from splitcheck.graph.execution.sample_files import as_sample_files
    from splitcheck.runner.options import RunOptions
    from splitcheck.runner.request import make_requests
    from splitcheck.runner.run import run
    from splitcheck.toolchain.install.upstream import can_answer_here

    if isinstance(source, str):
        path = source
        program = None
    else:
        path = IN_MEMORY
        program = source
    with tempfile.TemporaryDirectory() as scratch:
        asked = asked | {"inputs": list(as_sample_files(asked.get("inputs"), Path(scratch)))}
        requests = make_requests(path, asked, attempt or Attempt(program))
        if program and not attempt and not all(can_answer_here(request.job.toolchain) for request in requests):
            for_workers = Attempt(_saved(program, Path(scratch, "model.pt2")))
            requests = make_requests(path, asked | {"allow_pickle": True}, for_workers)  # we wrote the file ourselves
        found = run(requests, RunOptions(in_this_process=True, update_baseline=update_baseline))
    for model in found.models:
        is_one_answer_of_several = model.compile_raises and len(found.models) > 1
        if model.error is None or is_one_answer_of_several:
            continue
        if model.wrong_usage:
            raise UsageError(f"{path}: {model.error}")
        raise SplitcheckError(f"{path}: {model.error}")
    return Report(**vars(found))
