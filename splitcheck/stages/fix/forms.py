"""Tracing a rule's torch code at one node, and putting the traced graph in the node's place."""

from typing import Any

import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import bases
from splitcheck.graph.cost import Cost
from splitcheck.graph.cuda_kernels import HALVES
from splitcheck.graph.dimensions import size_at, symbol_ranges
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import has_autocast_rule, is_product
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.rule import Declined, Form, Rule
from splitcheck.toolchain.patches.sizes import sizes_left_free, symbolically

MOST_OPERATORS = 250
MOST_MEMORY = 8
MOST_WORK = 150
"""The largest new tensor and all of them together, in multiples of the largest that the node reads or writes."""
_SMALL = 2**16
"""A tensor of fewer elements counts as having this many."""
_UNBOUNDED = 2**16
_INDEXING = nodes.packets("gather index index_select")
ANY_LAYOUT: dict[Any, Any] = dict.fromkeys([aten.view.default, aten._unsafe_view.default], aten.reshape.default)
"""Tracing picks a view where the sample's strides allow one, and other inputs' may not."""


def edit_at(node: Node, rule: Rule) -> Edit | None:
    """None for a node that the rule is not about. It may raise `Declined`."""
    is_about = not rule.operators or nodes.op_name(node) in rule.operators or str(nodes.packet(node)) in rule.operators
    offer = rule.offer(node) if is_about else None
    return Traced(node, offer).splice if isinstance(offer, Form) else offer


class Traced:
    """The graph of a rule's form at one node. Making it raises `Declined` where the form does not fit."""

    def __init__(self, node: Node, form: Form) -> None:
        leaves, structure = tree_flatten(form.args)
        self.inputs: list[Node | Tensor] = [leaf for leaf in leaves if isinstance(leaf, Node | Tensor)]
        wanted = tree_leaves(nodes.value(node))

        def call(*values: Any) -> list[Any]:
            given = iter(values)
            filled = [next(given) if isinstance(leaf, Node | Tensor) else _on_host(leaf) for leaf in leaves]
            results = tree_leaves(form.function(*tree_unflatten(filled, structure)))
            return [_laid_out(new, old, node, values) for new, old in zip(results, wanted, strict=True)]

        mode: Any = detect_fake_mode(wanted)
        refusal = Declined("its rewrite holds only for some values of a dynamic size")
        with torch.no_grad(), symbolically(mode), sizes_left_free(mode.shape_env, refusal):
            self.module: GraphModule = make_fx(call)(*(_on_host(nodes.value(given)) for given in self.inputs))
        self.module.graph.eliminate_dead_code()
        operators = list(filter(nodes.is_operator, self.module.graph.nodes))
        _check_cost(node, operators)
        _check_integers_stay_exact(node, operators)

    def splice(self, editor: Editor, node: Node) -> None:
        if _is_view(node) and editor.may_be_written_later(node):
            raise Declined("it is a view of a tensor that the model goes on to change in place")
        if editor.is_under_autocast(node) and any(map(_is_retyped_by_autocast, self.module.graph.nodes)):
            raise Declined("autocast would give a step of its rewrite another type")
        device = tree_leaves(nodes.value(node))[0].device
        graph = self.module.graph
        given = dict(zip(graph.find_nodes(op="placeholder"), self.inputs, strict=True))
        given |= {inner: nodes.attribute(self.module, inner) for inner in graph.find_nodes(op="get_attr")}
        made = {inner: editor.constant(node, x, device) if isinstance(x, Tensor) else x for inner, x in given.items()}
        for inner in graph.nodes:
            args, kwargs = nodes.filled(inner, made, device)
            if inner.op == "call_function":
                made[inner] = editor.call(node, ANY_LAYOUT.get(inner.target, inner.target), *args, **kwargs)
        results = args[0]
        if isinstance(nodes.value(node), Tensor):
            editor.replace(node, in_exported_layout(editor, node, results[0], node), 0)
            return
        for user in list(node.users):
            index: Any = user.args[1]
            editor.replace(user, in_exported_layout(editor, node, results[index], user), index)
        node.graph.erase_node(node)


def _on_host(value: Any) -> Any:
    """Tracing on a CUDA device would need a GPU."""
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    if isinstance(value, torch.device):
        return nodes.HOST
    return value


def _laid_out(new: Tensor, old: Tensor, node: Node, inputs: tuple[Any, ...]) -> Tensor:
    """The new result with the old one's type, sharing memory only where the old one may."""
    with disable_proxy_modes_tracing():  # the old sizes are no part of the trace
        if not statically_known_true(sym_eq(new.shape, old.shape)):
            raise Declined("its rewrite is not known to have the same size")
    new = new.to(old.dtype)
    if not bases(node) and _shares_memory(new, inputs):
        new = new.clone()
    if any(new is given for given in inputs) and not nodes.writes_in_place(node):
        new = nodes.aten.alias(new)
    return new


def in_exported_layout(editor: Editor, node: Node, new: Node, old: Node) -> Node:
    """Later views count on the old result's strides. The new result's may follow those of the model's input."""
    recorded = nodes.value(old)
    if recorded.ndim < 2 or nodes.writes_in_place(node):
        return new
    if _is_view(node) and statically_known_true(sym_eq(nodes.value(new).stride(), recorded.stride())):
        return new
    order = sorted(range(recorded.ndim), key=lambda dim: -size_at(recorded.stride(dim), _upper_bounds(old)))
    if order == sorted(order):
        return editor.call(node, aten.contiguous.default, new)
    dense = editor.call(node, aten.contiguous.default, editor.call(node, aten.permute.default, new, order))
    return editor.call(node, aten.permute.default, dense, [order.index(dim) for dim in range(recorded.ndim)])


def _check_integers_stay_exact(node: Node, operators: list[Node]) -> None:
    """The sample may hold small numbers only, so this goes by the types."""
    if any(is_inexact(nodes.value(tensor)) for tensor in node.all_input_nodes) or is_inexact(nodes.value(node)):
        return
    for made in operators:
        reads_wide = any(nodes.dtype(tensor) in (torch.int32, torch.int64) for tensor in made.all_input_nodes)
        if reads_wide and is_inexact(nodes.value(made)) and nodes.packet(made) not in _INDEXING:
            raise Declined("its rewrite holds integers as floats, which rounds large ones")


def _is_retyped_by_autocast(made: Node) -> bool:
    """It narrows products, and widens some other operators. Which those are depends on the device."""
    reads_half = any(nodes.dtype(source) in HALVES for source in made.all_input_nodes)
    return is_product(made) or (has_autocast_rule(made) and reads_half)


def _is_view(node: Node) -> bool:
    return bool(bases(node)) and not nodes.writes_in_place(node)


def _shares_memory(tensor: Tensor, others: Any) -> bool:
    return any(isinstance(other, Tensor) and other.untyped_storage() is tensor.untyped_storage() for other in others)


def _check_cost(node: Node, operators: list[Node]) -> None:
    elements = Cost(_upper_bounds(node, *node.all_input_nodes, *operators)).elements
    own = max(_SMALL, *map(elements, (node, *node.all_input_nodes)))
    made = [elements(operator) for operator in operators if not getattr(operator.target, "is_view", False)]
    if len(operators) > MOST_OPERATORS:
        raise Declined(f"its rewrite takes {len(operators)} operators")
    if max(made, default=0) > MOST_MEMORY * own or sum(made) > MOST_WORK * own:
        raise Declined(f"its rewrite would write {sum(made) // own} times as many values, which costs more than a cut")


def _upper_bounds(*holders: Node) -> dict[Any, int]:
    return {symbol: int(min(bounds.upper, _UNBOUNDED)) for symbol, bounds in symbol_ranges(holders).items()}
