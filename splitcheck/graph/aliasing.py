"""Whose memory one step may share, and whose it writes to. `walks.memory_of` follows that through a graph.

This goes by the operators alone. A loaded program's recorded values share no memory, and other inputs may have other
strides, by which `reshape` gives a view or a copy.
"""

import operator

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes

_UNDECLARED_VIEWS = nodes.packets(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout atleast_1d atleast_2d atleast_3d broadcast_tensors "
    "meshgrid sum_to_size conj_physical unsafe_chunk unsafe_split unsafe_split_with_sizes _unsafe_view to_dense "
    "cartesian_prod flatten_dense_tensors unflatten_dense_tensors"
)
"""These can return their argument or a view of it, though their schemas do not say so."""
_VIEWS_WHERE_THEY_CAN = nodes.CASTS | nodes.packets("contiguous reshape reshape_as flatten ravel")


def bases(node: Node) -> list[Node]:
    """The arguments in whose memory its result may lie."""
    if node.target in nodes.REGIONS:
        return node.all_input_nodes
    if node.target is operator.getitem:
        return node.all_input_nodes if bases(nodes.producer(node)) else []
    if nodes.writes_in_place(node):
        return written_by(node)
    packet = nodes.packet(node)
    if packet in nodes.CASTS:
        is_idle = packet is not nodes.aten._to_copy and nodes.dtype(node) == nodes.dtype(node.args[0])
        return _nodes_in(node.args[0]) if is_idle and not nodes.arguments(node).get("copy") else []
    if packet is nodes.aten.einsum and len(node.all_input_nodes) == 1:
        return node.all_input_nodes
    if packet in _UNDECLARED_VIEWS or getattr(node.target, "is_view", False):
        return _nodes_in(node.args[0])
    return []


def bases_as_exported(node: Node) -> list[Node]:
    """As `bases`, but empty where the step made a copy, for the strides and devices that export saw."""
    if nodes.packet(node) in _VIEWS_WHERE_THEY_CAN:
        before, after = map(is_contiguous_or_false, nodes.results(node.args[0], node))
        if before != after or nodes.changes_device(node):
            return []
    return bases(node)


def written_by(node: Node) -> list[Node]:
    """The arguments that it may change in place."""
    if nodes.is_higher_order(node):
        return node.all_input_nodes if any(map(nodes.writes_in_place, nodes.inside(node))) else []
    if not nodes.writes_in_place(node):
        return []
    given = nodes.arguments(node)
    schema = node.target._schema  # type: ignore[union-attr]
    return _nodes_in([given[argument.name] for argument in schema.arguments if argument.is_write])


def changes_only_the_view(write: Node) -> bool:
    """`detach_` and its like change no value."""
    return torch.Tag.inplace_view in getattr(write.target, "tags", ())


def _nodes_in(argument: object) -> list[Node]:
    return [leaf for leaf in tree_leaves(argument) if isinstance(leaf, Node)]
