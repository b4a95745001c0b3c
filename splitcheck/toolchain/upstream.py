"""The imported Torch-TensorRT. Code reaches it through `upstream(...)`, as it may be a copy that is not on sys.path."""

import functools
import importlib
import sys
from typing import Any

from splitcheck.errors import SplitcheckError, brief
from splitcheck.toolchain.locate import locate


@functools.cache
def upstream(module: str = "") -> Any:
    """A module of Torch-TensorRT by its name inside the package, such as "dynamo._compiler"."""
    if "torch_tensorrt" not in sys.modules:
        from splitcheck.toolchain.patches.importing import import_torch_tensorrt

        location = locate()
        try:
            import_torch_tensorrt(location)
        except Exception as error:
            way_out = "Install the one made for your torch, or run splitcheck in an environment without it."
            if location.fetched:
                way_out = f"Delete {location.package.parent} to fetch it again. If that fails too, use torch 2.15."
            raise SplitcheckError(
                f"Torch-TensorRT {location.version} does not import ({brief(error)}). {way_out}"
            ) from error
    try:
        return importlib.import_module(f"torch_tensorrt.{module}".rstrip("."))
    except ImportError as error:
        raise moved(f"torch_tensorrt.{module}") from error


def moved(name: str) -> SplitcheckError:
    return SplitcheckError(
        f"splitcheck relies on {name}, which this torch or Torch-TensorRT does not have. "
        "Upgrade splitcheck, or audit in an environment with Torch-TensorRT 2.15.0."
    )


def converter_registry() -> Any:
    return upstream("dynamo.conversion._ConverterRegistry")


def converter_utils() -> Any:
    return upstream("dynamo.conversion.converter_utils")


def converters_for(target: Any) -> list[Any]:
    """The registered `ConverterSupport` entries of an operator, in the order that they are tried."""
    return list(converter_registry().DYNAMO_ATEN_CONVERTERS.get(target, ()))
