"""Operators that belong to a known package."""

from splitcheck.core.libraries import does_not_load, if_installed
from splitcheck.errors import SplitcheckError

MODELOPT_QUANTIZER = "tensorrt.quantize_op.default"
_REGISTERED_BY = {"torchvision": "torchvision", "quantized_decomposed": "torch.ao.quantization.fx._decomposed"}
_CONVERTED_WITH = {
    "tensorrt.dynamic_block_quantize_op.": "nvidia-modelopt",
    "torchao.": "torchao",
    "torchao_trt.": "torchao",
}
"""Torch-TensorRT has converters for these only where the package imports, so a stand-in would give a wrong count."""
NAMESPACES = (*_REGISTERED_BY, "torchao")
WITH_OUTPUT_CLASSES = ("transformers", "diffusers")
"""These register a class with torch when its module is imported."""
SHARED_NAMESPACES = {"tensorrt"}
"""Several packages put operators here, so one that is missing may still exist."""


def module_of(op: str) -> str | None:
    """What to import so that torch knows an operator of one of these packages."""
    namespace = op.partition(".")[0]
    if namespace == "tensorrt":
        return "modelopt.torch.quantization"
    if namespace in ("torchao", "torchao_trt"):
        return "torchao"
    return _REGISTERED_BY.get(namespace)


def register(namespace: str) -> None:
    """Torch-TensorRT and torchvision both pass over a library that fails to load, which leaves an operator unknown."""
    name = module_of(namespace)
    module = if_installed(name) if name else None
    if module and name == "torchvision" and not module.extension._has_ops():
        raise does_not_load(name, "its native operators are missing")


def refuse_stand_in(op: str) -> None:
    for prefix, package in _CONVERTED_WITH.items():
        if op.startswith(prefix):
            raise SplitcheckError(
                f"The model uses {op[:80]}, and how Torch-TensorRT treats that depends on {package}, which is not "
                f"installed. Run `pip install {package}`, in the version that exported the model."
            )


def source_of(op: str) -> str:
    """How to get the real operator."""
    if op == MODELOPT_QUANTIZER:
        return "Run `pip install nvidia-modelopt`."
    return "Load it with --import MODULE."
