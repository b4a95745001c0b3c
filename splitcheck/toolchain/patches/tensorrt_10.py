"""Running the interpreter of releases 2.9 to 2.12, which is written for TensorRT 10, on TensorRT-RTX's bindings."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from splitcheck.toolchain.blame import Refused
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import has, location, upstream
from splitcheck.toolchain.patches.scoped import replaced


def is_weakly_typed(settings: Any) -> bool:
    """Whether the user's TensorRT would pick the precision of each layer. TensorRT-RTX never does."""
    return not (has(Hook.ALWAYS_STRONGLY_TYPED) or location().is_rtx or settings.use_explicit_typing)


@contextmanager
def interpreter_on_rtx(weakly_typed: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if not has(Hook.ALWAYS_STRONGLY_TYPED) and not machine.uses_standard_tensorrt(location()):
            interpreter = original(upstream("dynamo.conversion._TRTInterpreter"), "TRTInterpreter")
            output = _casting_outputs(original(interpreter, "output"), weakly_typed)
            stack.enter_context(replaced(interpreter, "output", output))
            if not location().is_rtx:  # it asks the builder whether the GPU has fast float16
                stack.enter_context(replaced(interpreter, "validate_compile_settings", lambda _: None))
        yield


def _casting_outputs(mark_outputs: Any, weakly_typed: bool) -> Any:
    """The interpreter assigns each output's type, which these bindings do not allow.

    TensorRT 10 then casts the output of a weakly typed network. In a strongly typed one, it keeps the type.
    """
    tensor_class = sys.modules["tensorrt"].ITensor

    def output(interpreter: Any, *args: Any) -> list[Any]:
        network = interpreter.ctx.net
        assigned = dict[Any, Any]()
        with replaced(tensor_class, "dtype", property(tensor_class.dtype.fget, assigned.__setitem__)):
            declared = mark_outputs(interpreter, *args)
        marked = [network.get_output(index) for index in range(network.num_outputs)]
        if len(marked) != len(declared):
            raise Refused("two of the engine's outputs are one tensor, and this release drops the second")
        if not weakly_typed:
            return marked
        for tensor in marked:
            network.unmark_output(tensor)
        return [_marked_as(network, tensor, assigned.get(tensor, tensor.dtype)) for tensor in marked]

    return output


def _marked_as(network: Any, tensor: Any, dtype: Any) -> Any:
    if tensor.dtype != dtype:
        name = tensor.name
        tensor.name = f"{tensor.name}_before_cast"
        tensor = network.add_cast(tensor, dtype).get_output(0)
        tensor.name = name
    network.mark_output(tensor)
    return tensor
