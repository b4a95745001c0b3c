"""Reading facts off graph nodes: what they are, what they hold and where the user wrote them."""

import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.fx.node import _get_qualified_name, map_aggregate
from torch.utils._pytree import tree_leaves, tree_unflatten

from splitcheck.graph.helper_calls import helpers_called, last_name, only_calls
from splitcheck.graph.resize.weights import Axis, Mode
from splitcheck.report import Complaint, Source, Tensor

aten = torch.ops.aten
HOST = torch.device("cpu")
REGIONS = (torch.ops.higher_order.wrap_with_autocast, torch.ops.higher_order.wrap_with_set_grad_enabled)
"""What export makes of `autocast` and `no_grad` blocks."""
WRITTEN_AS = "splitcheck_written_as"
ORIGIN = "splitcheck_origin"
WRITTEN_AT = "splitcheck_written_at"
SIZE_NAMES: ContextVar[Mapping[str, str]] = ContextVar("SIZE_NAMES", default=MappingProxyType({}))
"""What users call the symbols of the program at hand, such as "frames:0" for "s53"."""
_FRAME = re.compile(r'^\s*File "(.*)", line (\d{1,9}), in (.*)(?:\n(?!\s*File ")(.*))?', re.MULTILINE)
INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_TORCH_ITSELF = re.compile(r"(^|[/\\])torch[/\\](nn|_\w+|fx|export|utils|autograd|amp)[/\\.]|^<eval_with_key>")
RESIZE_KINDS: dict[Any, tuple[Mode, bool]] = {
    aten.upsample_bilinear2d: ("bilinear", False),
    aten.upsample_bicubic2d: ("bicubic", False),
    aten._upsample_bilinear2d_aa: ("bilinear", True),
    aten._upsample_bicubic2d_aa: ("bicubic", True),
}


def after_call(result: Any, tensor: torch.Tensor) -> torch.Tensor:
    """In a graph: the tensor as it is after the call that gave `result`, which may have written to it."""
    return tensor


RELAYS = (operator.getitem, after_call)
"""These only hand on what their first argument made."""


def is_operator(node: Node) -> bool:
    return node.op == "call_function" and node.target not in RELAYS


def producer(node: Node) -> Node:
    while node.target in RELAYS:
        node = node.all_input_nodes[0]
    return node


def op_name(node: Node) -> str:
    if isinstance(node.target, str):
        name = node.target
    else:
        name = _get_qualified_name(node.target)
    return name.removeprefix("torch.ops.")


def written_as(node: Node) -> str | None:
    """The operator in the user's file that a lowered node comes from."""
    name: str | None = node.meta.get("custom", {}).get(WRITTEN_AS)
    return name


def origin(node: Node) -> int | None:
    """For a lowered node: where, in a `walk` of the user's program, the node is that it comes from."""
    position: int | None = node.meta.get("custom", {}).get(ORIGIN)
    return position


def is_attention(node: Node) -> bool:
    return "scaled_dot_product" in str(packet(node))


def writes_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_higher_order(node: Node) -> bool:
    """Whether it is given a graph or an operator to call, as `cond` and a `no_grad` block are."""
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def is_view_or_write(node: Node) -> bool:
    return writes_in_place(node) or getattr(node.target, "is_view", False)


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of the node's operator by name, with the defaults of those that are not given."""
    schema = node.target._schema  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in schema.arguments}
    return defaults | by_name(node, node.args, node.kwargs)


def filled(node: Node, values: Mapping[Node, Any], device: torch.device = HOST) -> Any:
    """The node's `args` and `kwargs`, with the given value for each node among them and `device` for each device."""

    def fill(argument: Any) -> Any:
        if isinstance(argument, Node):
            return values[argument]
        if isinstance(argument, torch.device):
            return device
        return argument

    return map_aggregate((node.args, node.kwargs), fill)


def by_name(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments for the node's operator, under their names in its schema."""
    names = [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def packets(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


CASTS = packets("to _to_copy type_as")
CACHE_WRITES = packets("slice_scatter index_copy")


def wrapped_operators(node: Node) -> list[torch._ops.OpOverload]:
    """What a wrapper such as `auto_functionalized` calls."""
    return [argument for argument in node.args if isinstance(argument, torch._ops.OpOverload)]


def packet(node: Node) -> Any:
    """The operator without its overload, such as `aten.add`."""
    return getattr(node.target, "overloadpacket", None)


def value(node: Any) -> Any:
    """The fake value that export recorded for a node. Any other argument is its own value."""
    if isinstance(node, Node):
        return node.meta.get("val")
    return node


def results(*nodes: Any) -> list[torch.Tensor]:
    """The fake tensors among their values."""
    return [leaf for leaf in tree_leaves(list(map(value, nodes))) if isinstance(leaf, torch.Tensor)]


def sizes_in(holders: Iterable[Node]) -> Iterator[Any]:
    """Each length of the nodes' tensors, and each of their values that is no tensor."""
    for holder in holders:
        for leaf in tree_leaves(value(holder)):
            yield from getattr(leaf, "shape", [leaf])


def dtype(node: Any) -> torch.dtype | None:
    return getattr(value(node), "dtype", None)


def is_float(node: Any) -> bool:
    return getattr(dtype(node), "is_floating_point", False)


def is_complex(node: Any) -> bool:
    """Whether one of its results is a complex tensor."""
    return any(tensor.is_complex() for tensor in results(node))


def dtype_name(of: torch.dtype | None) -> str:
    return str(of).removeprefix("torch.")


def exported_size(size: int | torch.SymInt) -> int | None:
    """The size that the model was exported with. None for a size that depends on the data."""
    hint = size if isinstance(size, int) else size.node.hint
    return None if hint is None else int(hint)


def dynamic_sizes(node: Node) -> dict[int, Any]:
    """The symbolic sizes of a node's tensor, by axis. A node that holds a size has it as axis 0."""
    sizes = enumerate(getattr(value(node), "shape", [value(node)]))
    return {axis: size for axis, size in sizes if isinstance(size, torch.SymInt)}


def tensors(*nodes: Node) -> tuple[Tensor, ...]:
    return tuple(_describe(node.name, tensor) for node in nodes for tensor in results(node))


def _describe(name: str, tensor: torch.Tensor) -> Tensor:
    sizes = [size for size in map(exported_size, tensor.shape) if size is not None]
    if len(sizes) == tensor.ndim:
        nbytes = math.prod(sizes) * tensor.element_size()
    else:
        nbytes = None
    return Tensor(name, dtype_name(tensor.dtype), tuple(map(size_name, tensor.shape)), nbytes)


def size_name(size: int | torch.SymInt) -> int | str:
    """A dynamic size by the inputs that it follows from. One that depends on the data is ?0, ?1 and so on."""
    if isinstance(size, int):
        return size
    names = SIZE_NAMES.get()
    marked = re.sub(r"\bu(?=\d+\b)", "?", str(size))
    return names.get(str(size)) or re.sub(r"\bs\d+\b", lambda found: names.get(found[0], found[0]), marked)


def user_inputs(program: ExportedProgram) -> list[Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    kinds = [spec.kind for spec in program.graph_signature.input_specs]
    return [node for node, kind in zip(placeholders, kinds, strict=True) if kind == InputKind.USER_INPUT]


def as_call(program: ExportedProgram, leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Flat inputs as the positional and keyword arguments of the model."""
    args, kwargs = tree_unflatten(leaves, program.call_spec.in_spec)
    return args, kwargs


def cuda_device(module: GraphModule) -> torch.device | None:
    """The GPU that the graph was exported on. None for a CPU export."""
    return next((tensor.device for tensor in map(value, module.graph.nodes) if getattr(tensor, "is_cuda", False)), None)


def changes_device(cast: Node) -> bool:
    return bool(value(cast).device != value(cast.args[0]).device)


class WrittenAt(NamedTuple):
    stack_trace: str
    module: str
    """The path of the innermost module."""
    module_class: str


def written_at(node: Node) -> WrittenAt:
    """For a lowered node, that of its origin."""
    inherited = node.meta.get("custom", {}).get(WRITTEN_AT)
    if inherited and inherited[0]:
        return WrittenAt(*inherited)
    modules = list((node.meta.get("nn_module_stack") or {}).values()) or [("", "")]
    path, module_class = map(str, modules[-1][:2])
    return WrittenAt(node.meta.get("stack_trace") or "", path, module_class.rpartition(".")[2].strip("'>"))


def source(node: Node) -> Source | None:
    """The innermost frame in the user's own code; failing that, in a library; failing that, in torch."""
    return _innermost(node, lambda file: (bool(_TORCH_ITSELF.search(file)), bool(INSTALLED.match(file))))


def complaint(node: Node, message: str) -> Complaint:
    return Complaint(node.name, op_name(node), message, source(node))


def library_source(node: Node) -> Source | None:
    """The innermost frame outside torch, where that is not the `source`."""
    found = _innermost(node, lambda file: bool(_TORCH_ITSELF.search(file)))
    return None if found == source(node) else found


def has_only_forward_frames(node: Node) -> bool:
    return _recorded_functions(written_at(node).stack_trace) == {"forward"}


def _innermost(node: Node, rank: Callable[[str], Any]) -> Source | None:
    if not (frames := _FRAME.findall(written_at(node).stack_trace)):
        return None
    file, line, _, text = chosen = min(reversed(frames), key=lambda frame: rank(frame[0]))
    helpers = _unrecorded_helpers(node, text) if chosen == frames[-1] else ()
    return Source(INSTALLED.sub("", file), int(line), text.strip(), helpers, bool(helpers) and only_calls(text))


def _unrecorded_helpers(node: Node, line: str) -> tuple[str, ...]:
    """A module is no such helper, as export records its `forward`."""
    operator_name = (written_as(node) or op_name(node)).split(".")[1:2]
    helpers = helpers_called(line, "".join(operator_name))
    if not helpers:
        return ()
    places = {written_at(other) for other in node.graph.nodes}
    if any(_recorded_functions(place.stack_trace) - {"forward"} for place in places):
        return ()
    modules = {name for place in places for name in place.module.split(".")}
    return tuple(name for name in helpers if "." not in name or last_name(name) not in modules)


@functools.lru_cache(maxsize=4096)
def _recorded_functions(stack_trace: str) -> frozenset[str]:
    return frozenset(name.strip() for file, _, name, _ in _FRAME.findall(stack_trace) if not _TORCH_ITSELF.search(file))


def attribute(owner: Any, node: Node) -> Any:
    """What a `get_attr` node reads."""
    return operator.attrgetter(str(node.target))(owner)


def branches(node: Node) -> list[GraphModule]:
    """The graphs that a node such as `torch.cond` calls."""
    held = [attribute(node.graph.owning_module, arg) for arg in node.all_input_nodes if arg.op == "get_attr"]
    return [module for module in held if isinstance(module, GraphModule)]


def walk(module: GraphModule) -> Iterator[Node]:
    """Every node in order, those inside branches too."""
    for node in module.graph.nodes:
        yield node
        if is_higher_order(node):
            yield from inside(node)


def inside(node: Node) -> list[Node]:
    """Every node of the node's branches, at any depth."""
    return [inner for branch in branches(node) for inner in walk(branch)]


def with_inside(node: Node) -> list[Node]:
    """The node, and the operators of its branches at any depth."""
    return [node, *filter(is_operator, inside(node))]


def recompile(module: GraphModule) -> None:
    """Generates the module's code again, after an edit of its graph or of a branch."""
    for inner in module.modules():
        if isinstance(inner, GraphModule):
            inner.recompile()


@dataclass(frozen=True)
class ResizeCall:
    mode: Mode
    antialias: bool
    static: bool
    axes: tuple[Axis, Axis] | None
    """Height and width at the exported size. None where a size depends on the data."""


def resize_call(node: Node) -> ResizeCall | None:
    """The arguments of a bilinear or bicubic resize, in either overload. None for any other node."""
    if packet(node) not in RESIZE_KINDS:
        return None
    given = by_name(node, node.args, node.kwargs)
    scales = given.get("scale_factors") or (given.get("scales_h"), given.get("scales_w"))
    sizes = (*value(node.args[0]).shape[-2:], *value(node).shape[-2:])
    known = [size for size in map(exported_size, sizes) if size]
    fixed = [scale if isinstance(scale, float) else None for scale in scales]
    corners = given["align_corners"]
    axes = None
    if len(known) == 4:
        axes = Axis(known[0], known[2], corners, fixed[0]), Axis(known[1], known[3], corners, fixed[1])
    return ResizeCall(*RESIZE_KINDS[packet(node)], all(isinstance(size, int) for size in sizes), axes)
