"""Constants that keep a value from zero, and are too small for float16 to hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.interface import held_by_input
from splitcheck.graph.operator_kinds import is_cast, is_move, is_product
from splitcheck.graph.walks import reachable
from splitcheck.report import Caution
from splitcheck.toolchain.partitioning.lower import Lowered

_SMALLEST_HALF = 2.0**-24
_FLOORS = nodes.packets("clamp clamp_ clamp_min clamp_min_ clip clip_ add add_ maximum max where masked_fill")
_SINGULAR = nodes.packets("log log_ log2 log10 log10_ sqrt sqrt_ rsqrt rsqrt_ reciprocal reciprocal_")
_DIVISIONS = nodes.packets("div div_ true_divide")
_SCALINGS = nodes.packets("mul expand_as abs")
_SUMS = nodes.packets("sum mean")
_POWERS = nodes.packets("square pow")
_COPIES = nodes.packets("lift_fresh_copy detach_")
_FILLS = nodes.packets("full full_like scalar_tensor new_full")


class Underflow(NamedTuple):
    floor: Node
    """The step that adds the constant, or clamps to it."""
    constant: float
    steps: list[Node]
    """From there to the logarithm, root or division, which is the last."""


def underflows(lowered: Lowered) -> Iterator[Underflow]:
    """In the program that was lowered."""
    for floor in floors(lowered.call.program, lowered.half):
        if any(step in lowered.half_steps for step in floor.steps):
            yield floor


def floors(program: ExportedProgram, half: torch.dtype | None) -> Iterator[Underflow]:
    """Those that would underflow if their steps ran in `half`."""
    if half != torch.float16:
        return
    constants = held_by_input(program)
    for node in nodes.walk(program.graph_module):
        constant = _tiny_constant(node, constants) if nodes.packet(node) in _FLOORS else None
        if constant and (steps := _way_to_a_singularity(node)):
            yield Underflow(node, constant, steps)
        if nodes.packet(node) is nodes.aten.cosine_similarity and 0 < nodes.arguments(node)["eps"] < _SMALLEST_HALF / 2:
            yield Underflow(node, nodes.arguments(node)["eps"], [node])


def squares_before(floor: Node) -> list[Node]:
    """The squares that are summed on the way to a floor, with those sums. They get as small as the floor is."""

    def summands(node: Node) -> list[Node]:
        is_linear = node is floor or is_move(node) or is_cast(node) or is_product(node) or nodes.packet(node) in _SUMS
        return node.all_input_nodes if is_linear and not _is_square(node) else []

    before = reachable([floor], summands)
    squares = list(filter(_is_square, before))
    return reachable(squares, lambda node: [user for user in node.users if user in before])


def _is_square(node: Node) -> bool:
    return nodes.packet(node) in _POWERS or (nodes.packet(node) is nodes.aten.mul and node.args[0] is node.args[1])


def as_caution(found: Underflow) -> Caution:
    message = (
        f"The constant {found.constant:g} is too small for float16, whose least value is {_SMALLEST_HALF:.0e}, and it "
        f"guards {nodes.op_name(found.steps[-1])}. Quiet inputs can then give wrong values or NaN. Verify with one, or "
        "keep these steps in float32; try `splitcheck fix`."
    )
    return Caution("constant-underflows", message, found.floor.name, nodes.source(found.floor))


def _tiny_constant(node: Node, constants: dict[str, Any]) -> float | None:
    numbers = (_number(argument, constants) for argument in tree_leaves((node.args, node.kwargs)))
    return next((number for number in numbers if number and abs(number) < _SMALLEST_HALF / 2), None)


def _number(argument: Any, constants: dict[str, Any]) -> float | None:
    """A Python number, or the one value of a constant tensor."""
    if isinstance(argument, float):
        return argument
    if not isinstance(argument, Node):
        return None
    if nodes.packet(argument) in _FILLS:
        return next((given for given in argument.args if isinstance(given, float)), None)
    if is_cast(argument) or is_move(argument) or nodes.packet(argument) in _COPIES:
        return _number(argument.args[0], constants)
    held = constants.get(argument.name) if argument.op == "placeholder" else None
    if not isinstance(held, torch.Tensor) or held.is_meta or is_fake(held):
        return None
    if held.numel() == 1 and held.is_floating_point():
        return float(held)
    return None


def _way_to_a_singularity(floor: Node) -> list[Node]:
    """Empty where there is none."""

    def carriers(node: Node) -> list[Node]:
        return [user for user in node.users if is_move(user) or is_cast(user) or nodes.packet(user) in _SCALINGS]

    way = reachable([floor], carriers)
    ends = [user for node in way for user in node.users if _is_singular_in(user, node)]
    return [*way, *ends] if ends else []


def _is_singular_in(node: Node, operand: Node) -> bool:
    """Whether the node's result, or its slope, is infinite where this operand is zero."""
    if nodes.packet(node) in _DIVISIONS:
        return node.args[1] is operand
    if nodes.packet(node) is nodes.aten.pow:
        return node.args[0] is operand and isinstance(node.args[1], int | float) and node.args[1] < 1
    return nodes.packet(node) in _SINGULAR
