"""Which functions a graph may call. Constant folding runs them, so each must be arithmetic and nothing else."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._export.serde import schema

from splitcheck.errors import SplitcheckError
from splitcheck.graph import packages
from splitcheck.graph.archive import bounds

_OPERATOR = re.compile(r"torch\.ops\.([A-Za-z_]\w*)\.(\w+)\.(\w+)", re.ASCII)
PLAIN_FUNCTION = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|lt|le|gt|ge|and_|or_|xor|not_|[lr]shift)"
    r"|math\.(ceil|floor|trunc|sqrt|log2)"
    r"|torch\.(sym_(not|int|float|ite|max|min|sum|sqrt)|_sym_(sqrt|log2))"
    r"|torch\._functorch\.predispatch\.(_(add|remove)_batch_dim|_vmap_(in|de)crement_nesting|lazy_load_decompositions)"
    r"|torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|wrap_with_autocast"
    r"|wrap_with_set_grad_enabled|auto_functionalized(_v2)?|with_effects|flex_attention|invoke_subgraph|out_dtype"
    r"|hints_wrapper)"
    r"|torch\.ops\.export\.access_subclass_inner_tensor\.default"  # reads a tensor out of a quantized weight
)
# These read and write files, open connections, or call back into Python by name.
_REFUSED_NAMESPACES = re.compile(
    r"prim|debugprims|debug_mode_ops|image|video_reader|profiler|export|inductor|streams|symm_mem|c10d|static_runtime"
    r"|_test|aoti\w*|fsdp|onnx\w*|higher_order"
)
# An ATen operator takes a string only under one of these names: `filename` and the like are refused.
_STRING_ARGUMENTS = re.compile(
    r"activation|algorithm|api_name|approximate|assert_msg|driver|equation|indexing|interpolation|mode|norm|ord|p"
    r"|pad_mode|padding|padding_side|reduce|rounding_mode|side|UPLO"
)
_TORCH_OWN = ("aten", "prims")


def check_operators(program: schema.ExportedProgram) -> dict[str, list[schema.Node]]:
    """Refuse what may not be called. Returns the calls of operators that are not registered here, by target."""
    missing: dict[str, list[schema.Node]] = {}
    for count, node in enumerate(_calls(program.graph_module.graph)):
        if count >= bounds.NODES:
            raise bounds.over("nodes", bounds.NODES)
        if not _is_available(node.target, program):
            missing.setdefault(node.target, []).append(node)
        for given in node.inputs:
            _check_argument(node.target, given.arg, program)
    return missing


def _calls(graph: schema.Graph) -> Iterator[schema.Node]:
    for node in graph.nodes:
        yield node
        for given in node.inputs:
            if given.arg.type == "as_graph":
                yield from _calls(given.arg.as_graph.graph)


def _check_argument(target: str, argument: schema.Argument, program: schema.ExportedProgram) -> None:
    kind = str(argument.type)
    if kind == "as_operator" and not _is_available(argument.as_operator, program):
        raise SplitcheckError(
            f"{argument.as_operator} is not registered here. Load the module that defines it with --import."
        )
    if kind != "as_string_to_argument":
        return
    for inner in argument.as_string_to_argument.values():
        if inner.type in ("as_graph", "as_operator", "as_string_to_argument"):
            raise bounds.unsafe("a nested argument of", target)


@functools.cache
def _takes_refused_string(operator: torch._ops.OpOverload) -> bool:
    """Whether it takes a string such as a path. The schema decides, since a graph can compute a string."""
    names = [argument.name for argument in operator._schema.arguments if "str" in str(argument.type)]
    if operator.namespace == "aten":
        return not all(map(_STRING_ARGUMENTS.fullmatch, names))
    return any(re.search("file|path", name) for name in names)


def _is_available(target: str, program: schema.ExportedProgram) -> bool:
    if PLAIN_FUNCTION.fullmatch(target):
        return True
    parts = _OPERATOR.fullmatch(target)
    if not parts or _REFUSED_NAMESPACES.fullmatch(parts[1]) or parts[1].startswith("__") or parts[3].startswith("__"):
        raise bounds.unsafe("the operator", target)
    if parts[1] == "tensorrt" and re.search("engine|placeholder", parts[2]):
        raise SplitcheckError(
            "This program was already compiled by Torch-TensorRT. Audit the exported program that it was made from."
        )
    packages.register(parts[1])
    try:
        found = resolve(target)
    except (AttributeError, RuntimeError):
        if parts[1] in _TORCH_OWN:
            raise SplitcheckError(
                f"torch {torch.__version__} has no operator {target[:80]}. The file is from torch "
                f"{program.torch_version[:30]}: install that version, or export the model again."
            ) from None
        packages.refuse_stand_in(target.removeprefix("torch.ops."))
        return False
    if not isinstance(found, torch._ops.OpOverload) or _takes_refused_string(found):
        raise bounds.unsafe("the operator", target)
    return True


def resolve(target: str) -> Any:
    return functools.reduce(getattr, target.split(".")[2:], torch.ops)
