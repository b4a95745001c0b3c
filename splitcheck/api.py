"""The Python API. It patches the Torch-TensorRT in the caller's process while it runs, so its calls take turns."""

import functools
import io
import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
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

_REFERENCE = "reference.pt2"
_SAMPLES_IN_MEMORY = (
    "The printed gate leaves out the samples that were given in memory. To gate on them too, save each with "
    "torch.save, and add it with --inputs."
)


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
        assert model.fix
        settings = with_real_operators(model.fix.settings)
        if model.exported_on not in ("cpu", "cuda", "cuda:0"):
            settings["device"] = model.exported_on
        return settings


def export(
    module: "nn.Module", args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, dynamic_shapes: Any = None
) -> "ExportedProgram":
    """As `torch.export.export`, but the program records the lines of helpers, and not only those of `forward`.

    Raises `SplitcheckError`, with your line and the way out. It needs no Torch-TensorRT.
    """
    from splitcheck.toolchain import exporting

    return exporting.export(module, args, kwargs, dynamic_shapes)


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
    gpu: str | None = None,
    sizes: Mapping[str, int] | None = None,
    allow_pickle: bool = False,
    reference: "Model | None" = None,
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
    gpu: str | None = None,
    sizes: Mapping[str, int] | None = None,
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
    gpu: str | None = None,
    sizes: Mapping[str, int] | None = None,
    allow_pickle: bool = False,
    inputs: Any = None,
    reference: "Model | None" = None,
    save_outputs: str | os.PathLike[str] | None = None,
    releases: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    tensorrt_version: str | None = None,
) -> Report:
    """As `audit`, and simulate the compiled model on the CPU. Any verdict but `agrees` fails the gate.

    `inputs` is a sample or a list of them. Each is a path, or a call: a tensor, a tuple of arguments or a dict of
    keywords. With none, it runs on those that the model was exported with. `reference` is the model to compare with,
    in place of the model itself. A module is exported for that, on the model's inputs.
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
    reference: "Model | None" = None,
    max_relative_error: float | Mapping[str, float] | None = None,
    max_absolute_error: float | Mapping[str, float] | None = None,
    save_outputs: str | os.PathLike[str] | None = None,
    ranges: Mapping[str, tuple[int, int, int]] | None = None,
    min_block_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: "str | torch.dtype | None" = None,
    device: str | None = None,
    recipe: bool = False,
    ship_as: str | Iterable[str] = (),
    gpu: str | None = None,
    sizes: Mapping[str, int] | None = None,
    allow_pickle: bool = False,
    release: str | None = None,
    target: str | None = None,
) -> Fixed:
    """A rewritten copy of the model, and the settings with which it compiles best. `output` saves the copy."""
    from splitcheck.core.overwrite import PROGRAM, SCRIPT, check_outputs
    from splitcheck.graph.execution.sample_files import as_sample_files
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
    asked |= {"save_outputs": save_outputs, "gpu": gpu, "sizes": sizes} | command_options("fix")
    asked["gate"] = {"max_relative_error": max_relative_error, "max_absolute_error": max_absolute_error}
    with tempfile.TemporaryDirectory() as scratch:
        asked["reference"] = _reference_file(reference, source, allow_pickle, Path(scratch))
        samples = list(as_sample_files(inputs, Path(scratch)))
        lasting = [path for path in samples if Path(path).parent != Path(scratch)]
        asked |= {"inputs": samples, "typed_inputs": lasting}
        if isinstance(source, str):
            original = Path(source)
        else:
            original = _saved(source, Path(scratch, "model.pt2"))
        written = Path(output or Path(scratch, "fixed.pt2"))
        writes = [(written, PROGRAM)]
        if script:
            writes.append((Path(script), SCRIPT))
        check_outputs(writes, [original, *map(Path, filter(None, [asked["reference"]]))])
        found = _run(source, asked, attempt=Attempt(original, written))
        if script:
            write_script(found, Path(script))
        (only,) = found.models
        if only.fix and only.fix.gate_command:
            in_memory = shlex.join(["--reference", str(Path(scratch, _REFERENCE))])
            gate = only.fix.gate_command.replace(f" {in_memory}", "")
            only = replace(only, fix=replace(only.fix, gate_command=gate))
        if output:
            if lasting != samples:
                only = replace(only, notes=(*only.notes, _SAMPLES_IN_MEMORY))
            return Fixed(replace(found, models=(only,)), written.read_bytes())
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
    gpu: str | None = None,
    sizes: Mapping[str, int] | None = None,
    inputs: Any = None,
    allow_pickle: bool = False,
) -> Report:
    """The report of `new`, with the cuts that were added, removed and moved. Its gate fails where `new` is worse.

    A side is a .pt2 file, an exported program, a JSON report or a `Report`. `inputs` replaces the samples that a
    report was verified on, which is needed where those were in memory.
    """
    from splitcheck.runner.sides import compare_sides

    asked = _asked(
        policies, min_block_size, settings, precision=precision, device=device, recipe=recipe, allow_pickle=allow_pickle
    )
    asked |= {"gpu": gpu, "sizes": sizes, "inputs": inputs, "imports": []}  # the caller has made its own imports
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
    return export(model, args, kwargs, dynamic_shapes)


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


def _reference_file(
    reference: "Model | None", model: "str | ExportedProgram", allow_pickle: bool, scratch: Path
) -> str | None:
    import torch

    from splitcheck.graph.archive.load import Model, open_model
    from splitcheck.stages.reference import exported_like

    if reference is None:
        return None
    if isinstance(reference, torch.nn.Module):
        with open_model(Path(model), allow_pickle) if isinstance(model, str) else nullcontext(Model(model)) as opened:
            reference = exported_like(reference, opened)
    exported = _exported(reference)
    if isinstance(exported, str):
        return exported
    return str(_saved(exported, scratch / _REFERENCE))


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
        allow_pickle = asked.get("allow_pickle", False)
        asked["reference"] = _reference_file(asked.get("reference"), source, allow_pickle, Path(scratch))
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
