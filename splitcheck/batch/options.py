"""Everything that can be asked for one model. The command line and YAML both fill this in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from splitcheck.errors import UsageError
from splitcheck.gate.limits import Limits, Many, Section, Text
from splitcheck.jobs import BuildOptions, DriftOptions, InputOptions, Job, Range, TimeOptions
from splitcheck.policies import MATRIX, NAMED, STOCK, parse_policies


def _policies(names: list[str]) -> list[str]:
    try:
        return [policy.name for policy in parse_policies(names)]
    except UsageError as error:
        raise ValueError(str(error)) from None


def _capability(typed: Any) -> str:
    digits = str(typed).lower().removeprefix("sm").strip("_").replace(".", "")
    if not digits.isdecimal() or len(digits) < 2:
        raise ValueError(f"'{typed}' is not a compute capability. Write it like 8.9.")
    return f"{digits[:-1]}.{digits[-1]}"


def _range(typed: Any) -> Range:
    parts = [str(each).strip() for each in typed] if isinstance(typed, list | tuple) else str(typed).split(",")
    sizes = [int(part) for part in parts if part.strip().isdecimal()]
    if len(parts) != 3 or len(sizes) != 3 or sizes != sorted(sizes) or sizes[2] >= 2**63:
        raise ValueError(f"'{','.join(parts)}' is not a range. Write MIN,OPT,MAX in rising order, such as 1,8,32.")
    return sizes[0], sizes[1], sizes[2]


_Mapping = BeforeValidator(lambda value: value or {})


class Options(Section):
    policies: Annotated[
        Many[Annotated[str, Field(examples=[*NAMED, "matrix", *MATRIX])]], AfterValidator(_policies)
    ] = []
    """The gate covers these. With none, the four named policies run and the gate covers stock."""
    settings: Annotated[dict[str, Any], _Mapping] = {}
    """Keywords of torch_tensorrt.dynamo.compile."""
    imports: Many[Text] = []
    """Modules or .py files that register operators and converters. They are run."""
    ranges: Annotated[dict[str, Annotated[Range, PlainValidator(_range, list[int] | str)]], _Mapping] = {}
    """MIN,OPT,MAX of dynamic dimensions, by INPUT:DIMENSION, as torch_tensorrt.Input gives them."""
    gate: Limits = Limits()
    build: bool = False
    """Build every engine."""
    compute_capability: Annotated[str, BeforeValidator(_capability)] | None = None
    """What to build for where there is no GPU. The default is 8.9."""
    time: bool = False
    """Time each partition on the GPU."""
    rounds: Annotated[int, Field(ge=6)] = TimeOptions.rounds
    warmup: Annotated[int, Field(ge=1)] = TimeOptions.warmup
    cuda_graphs: bool = False
    inputs: Text | None = None
    """A .pt, .npy or .npz file with the model's inputs."""
    sizes: Annotated[dict[str, Annotated[int, Field(ge=0)]], _Mapping] = {}
    """Sizes of dynamic dimensions, by INPUT:DIMENSION."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    drift: bool = False
    """Compare each resize with other ways of doing it."""
    images: Many[Text] = []
    """Pictures to compare resizes on."""
    model_outputs: bool = False
    """Also run the model with each resize swapped."""
    onnx: Text | None = None
    """An ONNX export whose Resize nodes must agree with the model."""

    def request(self, path: str, corrected_onnx: Path | None = None, **how: Any) -> "Request":
        """`how` holds the fields of `Job` that belong to the run, not to the model."""
        wants_drift = (
            self.drift or self.onnx or self.images or self.model_outputs or self.gate.max_uint8_flips is not None
        )
        drift = DriftOptions(
            tuple(map(Path, self.images)), self.model_outputs, Path(self.onnx) if self.onnx else None, corrected_onnx
        )
        job = Job(
            path,
            parse_policies(self.policies or NAMED),
            self.settings,
            tuple(self.imports),
            self.ranges,
            tuple(self.gate.deny_ops),
            inputs=InputOptions(Path(self.inputs) if self.inputs else None, self.sizes, self.seed),
            build=BuildOptions(self.compute_capability) if self.build or self.gate.require_build else None,
            time=TimeOptions(self.rounds, self.warmup, self.cuda_graphs)
            if self.time or self.gate.needs_timing
            else None,
            drift=drift if wants_drift else None,
            **how,
        )
        return Request(job, self.gate, tuple(self.policies or [STOCK.name]))


@dataclass(frozen=True)
class Request:
    job: Job
    limits: Limits
    covered: tuple[str, ...]
    """The policies that the gate judges."""

    @property
    def reads(self) -> list[Path]:
        """The files that a report must not be written over."""
        job, drift = self.job, self.job.drift or DriftOptions()
        return [
            Path(each) for each in (job.path, self.limits.baseline, job.inputs.file, drift.onnx, *drift.images) if each
        ]
