"""ModelOpt's INT8 and FP8 quantizer, where nvidia-modelopt is not installed and the operator is a stand-in.

Torch-TensorRT registers its converter only if the package imports, though the converter does not use it. It has no
validator. Like a stand-in, the real operator is never folded into a constant.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from splitcheck.graph.archive.stand_ins import REGISTERED
from splitcheck.graph.packages import MODELOPT_QUANTIZER
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import converter_registry, upstream
from splitcheck.toolchain.patches.converters import converters_replaced


def is_quantizer(operator: Any) -> bool:
    return str(operator) == MODELOPT_QUANTIZER


@contextmanager
def converter_registered() -> Iterator[None]:
    with ExitStack() as stack:
        for operator in filter(is_quantizer, REGISTERED):
            entry = converter_registry().ConverterSupport(_convert, supports_dynamic_shapes=True)
            stack.enter_context(converters_replaced(operator, [entry]))
        yield


def _convert(ctx: Any, target: Any, args: Any, kwargs: Any, name: str) -> Any:
    quantize = original(upstream("dynamo.conversion.impl.quantize"), "quantize")
    return quantize(ctx, target, upstream("dynamo._SourceIR").SourceIR.ATEN, name, *args[:4])
