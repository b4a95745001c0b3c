"""The question that is asked of one model: all that decides the answer, and nothing else."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, SkipValidation

from splitcheck.core.dtypes import dtype_name
from splitcheck.core.fields import (
    COMPARING,
    EVERY_COMMAND,
    ByName,
    File,
    Flag,
    Many,
    Names,
    Paths,
    Section,
    Text,
    parsed_by,
)
from splitcheck.core.gpus import GPUS, parse_gpu
from splitcheck.core.location import Location
from splitcheck.core.policies import MATRIX, NAMED, STOCK, Policy, parse_policies
from splitcheck.core.releases import LAST_PATCH, TARGETS, parse_releases, parse_targets

Range = tuple[int, int, int]
"""The least, the usual and the largest size of a dynamic dimension."""
Route = Literal["saved", "saved-no-retrace", "engine"]
ROUTES: tuple[Route, ...] = get_args(Route)
EVERY_OUTPUT = "*"
"""The name in a limit that was given as a plain number."""
_RUNNING = ("audit", "verify", "time", "drift", "fix")
_PRECISION = Flag("float16|bfloat16", EVERY_COMMAND)


def _policy_names(typed: list[str]) -> list[str]:
    return [policy.name for policy in parse_policies(typed)]


def _capability(typed: Any) -> str:
    digits = str(typed).lower().removeprefix("sm").strip("_").replace(".", "")
    if not digits.isdecimal() or len(digits) < 2:
        raise ValueError(f"'{typed}' is not a compute capability. Write it like 8.9.")
    return f"{digits[:-1]}.{digits[-1]}"


def _range(typed: Any) -> Range:
    if isinstance(typed, list | tuple):
        parts = [str(part).strip() for part in typed]
    else:
        parts = str(typed).split(",")
    sizes = [int(part) for part in parts if part.strip().isdecimal()]
    if len(parts) != 3 or len(sizes) != 3 or sizes != sorted(sizes) or sizes[2] >= 2**63:
        raise ValueError(f"'{','.join(parts)}' is not a range. Write MIN,OPT,MAX in rising order, such as 1,8,32.")
    return sizes[0], sizes[1], sizes[2]


_Policies = Annotated[Many[Annotated[str, Field(examples=[*NAMED, "matrix", *MATRIX])]], parsed_by(_policy_names)]
GivenRange = Annotated[Range, BeforeValidator(_range, list[int] | str)]
_Capability = Annotated[str, BeforeValidator(_capability)]
_Gpu = Annotated[Text, parsed_by(parse_gpu), Field(examples=list(GPUS))]
_Size = Annotated[int, Field(ge=0)]


def _tensorrt_version(typed: Any) -> str:
    if not re.fullmatch(r"\d{1,2}(\.\d{1,4}){1,3}", version := str(typed).strip()):
        raise ValueError(f"'{typed}' is not a version of TensorRT. Write it like 10.3.")
    return version


_Releases = Annotated[Names[Annotated[str, Field(examples=[*LAST_PATCH, "all"])]], parsed_by(parse_releases)]
_Targets = Annotated[Names[Annotated[str, Field(examples=list(TARGETS))]], parsed_by(parse_targets)]
_Version = Annotated[str, BeforeValidator(_tensorrt_version)]


class Toolchains(Section):
    """The releases and targets to answer for. Each combination makes a job of its own."""

    releases: Annotated[_Releases, Flag("X.Y|all", EVERY_COMMAND, ("--release",))] = []
    """Answer as this Torch-TensorRT would, from 2.9 on. The default is the installed one."""
    targets: Annotated[_Targets, Flag("standard|rtx|rtx-turing", EVERY_COMMAND, ("--target",))] = []
    """Whose rules apply: standard TensorRT's, TensorRT-RTX's, or those for Turing GPUs."""
    tensorrt_version: Annotated[_Version | None, Flag("X.Y", EVERY_COMMAND)] = None
    """For a host with an older TensorRT than the release's own, such as Jetson."""


class Options(Section):
    """The part of a job that a config can set."""

    policies: Annotated[_Policies, Flag("POLICY", COMPARING, ("--policy",))] = []
    """stock, off, default, all, matrix, or antialias=off|default|all,uint8=off|on. The gate covers those named.
    With none, the first four run and the gate covers stock."""
    settings: Annotated[ByName[Any], Flag("KEY=VALUE", EVERY_COMMAND, ("--set",))] = {}
    """Keywords of torch_tensorrt.dynamo.compile."""
    precision: Annotated[Literal["float16", "bfloat16"] | None, BeforeValidator(dtype_name), _PRECISION] = None
    """Compile a float32 model in this type. It is short for the settings that the release has for that."""
    device: Annotated[Literal["cuda", "cpu"] | None, Flag("cuda|cpu", EVERY_COMMAND)] = None
    """With cuda, answer for a CPU export as it is once moved to the GPU. `fix` does so unless you name cpu."""
    recipe: Annotated[bool, Flag(commands=EVERY_COMMAND)] = False
    """Use the settings, the device and the ranges that `splitcheck fix` stored in the file. Yours come on top."""
    imports: Annotated[Many[Text], Flag("MODULE", EVERY_COMMAND, ("--import",))] = []
    """Modules or .py files that register operators and converters. They are run."""
    ranges: Annotated[ByName[GivenRange], Flag("INPUT:DIM=MIN,OPT,MAX", EVERY_COMMAND, ("--range",))] = {}
    """The sizes of dynamic dimensions, as torch_tensorrt.Input gives them."""
    build: bool = False
    """Build every engine."""
    compute_capability: Annotated[_Capability | None, Flag("X.Y", ("audit", "build"))] = None
    """The GPU to build for where there is none. The default is 8.9."""
    verify: bool = False
    """Simulate the compiled model on the CPU, and compare it with the original."""
    ship_as: Annotated[Names[Route], Flag("|".join(ROUTES), ("audit", "batch", "build", "verify", "fix"))] = []
    """Fail unless the compiled model can be shipped this way: saved and loaded, or as one bare engine."""
    time: bool = False
    """Time each partition on the GPU."""
    rounds: Annotated[int, Field(ge=6), Flag("N", ("time",))] = 30
    """Samples of each variant. The default is 30."""
    warmup: Annotated[int, Field(ge=1), Flag("N", ("time",))] = 10
    """Untimed calls first. The default is 10."""
    cuda_graphs: Annotated[bool, Flag(commands=("time",))] = False
    """Run the compiled variants with CUDA graphs."""
    inputs: Annotated[Many[File], Paths(), Flag("PATH", (*_RUNNING, "batch", "diff"))] = []
    """A sample of the model's inputs (.pt, .npy, .npz or .safetensors), or a folder or a glob of them.
    Else the file's own sample."""
    reference: Annotated[File | None, Paths(), Flag("FILE.pt2", ("audit", "batch", "verify", "fix", "diff"))] = None
    """Verify against this model, such as the float one that was trained, and not against the file itself."""
    save_outputs: Annotated[File | None, Paths(), Flag("DIR", ("audit", "batch", "verify", "fix"))] = None
    """Write a .pt for each case, with its inputs, the original's outputs and the simulated ones."""
    sizes: Annotated[ByName[_Size], Flag("INPUT:DIM=N", EVERY_COMMAND, ("--size",))] = {}
    """The sizes of dynamic dimensions, in seeded inputs and in the estimate."""
    gpu: Annotated[_Gpu | None, Flag("NAME", ("audit", "batch", "build", "verify", "diff", "fix"))] = None
    """Estimate the latency of split against fused, with no GPU at hand: t4, l4, a10, a100, h100, rtx-3090, rtx-4090,
    agx-orin, orin-nx or orin-nano."""
    seed: Annotated[int, Field(ge=0, lt=2**63), Flag("N", _RUNNING)] = 0
    """Seeds the data that is made up."""
    drift: bool = False
    """Compare each resize with other ways of doing it."""
    images: Annotated[Many[File], Paths(), Flag("FILE", ("drift",), ("--image",))] = []
    """Images or tensors to compare resizes on, in place of seeded bytes."""
    model_outputs: Annotated[bool, Flag(commands=("drift",))] = False
    """Also run the model on the CPU with each resize swapped."""
    onnx: Annotated[File | None, Paths(), Flag("FILE", ("drift",))] = None
    """An ONNX export whose Resize nodes must agree with the model."""

    @property
    def chosen_policies(self) -> tuple[Policy, ...]:
        return parse_policies(self.policies or NAMED)

    @property
    def covered(self) -> list[str]:
        """The policies that the gate judges."""
        return self.policies or [STOCK.name]

    @property
    def compares_resizes(self) -> bool:
        return bool(self.drift or self.onnx or self.images or self.model_outputs)


class Job(Options):
    path: SkipValidation[str]  # a file's name need not be valid Unicode
    toolchain: Location
    advice: Annotated[Literal["none", "quick", "deep"], Flag("none|quick|deep", ("audit", "batch"))] = "quick"
    """How hard to look for remedies. The default is quick; deep tries the slow partitioner on a graph of any size."""
    allow_pickle: Annotated[bool, Flag(commands=EVERY_COMMAND)] = False
    """Read pickles in the file. They can run code."""
    upgrade_from: str | None = None
    """The release that was meant, where it lacks the policies."""
    fix: bool = False
    allow: Annotated[Names[Text], Flag("RULE", ("fix",))] = []
    """Switch on a rule that changes the numbers by more than rounding: stft, fft or uint8-resize."""
    autocast: dict[str, Any] = {}
    """The settings in whose place `fix` writes casts into the file."""
    typed_inputs: list[str] = []
    """The paths, folders and globs that `inputs` were found by, for a command that repeats them."""
    input_notes: list[str] = []
    """What was skipped in finding them."""
    outputs_id: str = ""
    """Tells the job's saved outputs from any others in their folder."""
    denied_ops: list[str] = []
    """The gate's names for operators. A misspelt one would deny nothing, so each is looked up."""
    max_relative_error: list[tuple[str, float]] = []
    max_absolute_error: list[tuple[str, float]] = []
    """The gate's limits by the name of the output, which decide the verdict."""
