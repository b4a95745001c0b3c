"""The catalogue of reasons for a fallback. It feeds the reports, `splitcheck explain` and the manual."""

from dataclasses import dataclass

from splitcheck.errors import UsageError, suggestion

SMALL_BLOCK = "small-block"
"""The one reason that is an effect of other fallbacks, not a cause."""
MEANT = ("excluded", "data-dependent", "device-transfer")
"""The user asked for these fallbacks, by a setting or in the model."""


@dataclass(frozen=True)
class Explanation:
    meaning: str
    remedy: str
    """It never names `fix`, which an audit names only where it has seen that cure the node."""
    rule: str | None = None
    """The rule of `fix` that is about such nodes."""

    @property
    def what_to_do(self) -> str:
        if self.rule:
            return f"{self.remedy} `splitcheck fix` tries the rule `{self.rule}`."
        return self.remedy


PT2E_OPERATORS = "quantized_decomposed."
PT2E_REMEDY = (
    "For INT8 or FP8 in TensorRT, quantize the float model with nvidia-modelopt in place of `convert_pt2e`, and export "
    "it inside `export_torch_mode()`. Otherwise deploy the float model."
)
_FORCE_RESIZE = "Compile with `convert_antialiased_resize=True`"

CATALOGUE = {
    "antialias-off": Explanation(
        "`convert_antialiased_resize` is off, so every antialiased resize runs in PyTorch.",
        f"{_FORCE_RESIZE}. `splitcheck drift` shows the numerical cost.",
        "resize",
    ),
    "antialias-taps": Explanation(
        "The resize reads more than 6 input pixels per output pixel on an axis, which the default rule refuses.",
        f"{_FORCE_RESIZE}, or shrink the image by less than about three times.",
        "resize",
    ),
    "antialias-upscale": Explanation(
        "The resize enlarges an axis, and the default rule takes only downscales.",
        f"{_FORCE_RESIZE}. A bilinear resize that shrinks neither axis gives the same image with `antialias=False`.",
    ),
    "antialias-bicubic": Explanation(
        "The resize is bicubic, and the default rule takes only bilinear.",
        f"{_FORCE_RESIZE}. Do not just drop `antialias=True`: that changes the cubic curve.",
        "resize",
    ),
    "antialias-dtype": Explanation(
        "The resize has an input type that the rule refuses. The default rule takes float32. `True` takes any float "
        "type, and float64 only with `truncate_double`.",
        "Call `.float()` before the resize, and compile with `convert_antialiased_resize=True`. On uint8 that moves "
        "pixels by a level; `splitcheck drift` counts them.",
    ),
    "antialias-dynamic": Explanation(
        "The height, the width or the output size of an antialiased resize is dynamic. No setting converts that.",
        "Export one program for each frame size, or resize before the model. The batch size may stay dynamic.",
    ),
    "uint8-cast": Explanation(
        "A cast to uint8. The uint8 rules would put it in an engine, and they are off.",
        'Compile inside `with splitcheck.policy("default")`.',
        "uint8",
    ),
    "uint8-select": Explanation(
        "An index into a uint8 tensor, such as `frames[1]`. The uint8 rules would put it in an engine, and they are "
        "off.",
        'Call `.float()` before indexing, or compile inside `with splitcheck.policy("default")`.',
        "uint8",
    ),
    "uint8-cast-source": Explanation(
        "A cast to uint8 from a type that the uint8 rules refuse. TensorRT takes int8 as quantized data, and lacks "
        "int16 and float64.",
        "Hold the values as int32 or float32 before the cast, or cast outside the model.",
    ),
    "uint8-math": Explanation(
        "An operator computes a uint8 result. TensorRT allows uint8 only at the inputs and outputs of an engine.",
        "Compute in int32 or float32, with `% 256` where the wrap matters.",
        "uint8",
    ),
    "no-converter": Explanation(
        "No converter is registered for the operator.",
        "Write the step with other operators, move it to either end of the model, or register a converter and load "
        "it with `--import`.",
    ),
    "converter-refused": Explanation(
        "The operator has a converter, and its validator refused these arguments.",
        "Change the argument, type or size that the message names.",
    ),
    "dynamic-shape": Explanation(
        "The operator's converter takes only static shapes, and this node has a dynamic one.",
        "Export with that dimension fixed, or try `assume_dynamic_shape_support=True` and check with `splitcheck "
        "build`.",
    ),
    "rank": Explanation(
        "A tensor has more dimensions than TensorRT allows.",
        "Merge neighbouring dimensions, so that no tensor has more than 8.",
    ),
    "complex": Explanation(
        "The operator reads or makes a complex tensor, which TensorRT lacks, and lowering did not rewrite it.",
        "Work on real and imaginary parts as float tensors, or move the step to either end of the model.",
    ),
    "device-transfer": Explanation(
        "The tensor is moved off the target GPU, or the operator works on one that was.",
        "Remove the `.cpu()` or `.to(device)` call, or move that work outside the model.",
    ),
    "data-dependent": Explanation(
        "The size of the output depends on the data, and `fallback_data_dependent_ops` is on.",
        "Turn `fallback_data_dependent_ops` off, or use a fixed-size form such as `topk` or `where`.",
    ),
    "excluded": Explanation(
        "`torch_executed_ops` or `torch_executed_modules` keeps the operator in PyTorch.",
        "Take it off that list, or waive the reason in the gate if it is meant.",
    ),
    SMALL_BLOCK: Explanation(
        "TensorRT supports the operator, but its block has fewer operators than `min_block_size`, or it is inside a "
        "branch that runs in PyTorch. Another operator causes the cut.",
        "Cure the causes beside it, or lower `min_block_size`. A very small engine can be slower than PyTorch.",
    ),
    "unknown": Explanation(
        "The partitioner left the operator in PyTorch, and splitcheck cannot tell why.",
        "Run again with `--verbose`, and report the operator and the versions to the splitcheck project.",
    ),
}


def parse_reason(typed: str) -> str:
    code = typed.strip().lower().replace("_", "-")
    if code not in CATALOGUE:
        raise UsageError(f"Unknown reason '{typed}'.{suggestion(code, CATALOGUE)}")
    return code
