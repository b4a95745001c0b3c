from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.graph.operator_kinds import is_pointwise, is_ranking
from splitcheck.stages.fix.decomposing import decomposed
from splitcheck.stages.fix.formulas import FORMULAS, fourier
from splitcheck.stages.fix.rule import ROUNDING, Declined, Expected, Form, Rule, require_within

_ANY_OF_EQUAL_VALUES = nodes.packets("kthvalue median nanmedian")


def _offer(node: Node) -> Form | None:
    if nodes.is_attention(node):
        raise Declined("attention is left to the setting decompose_attention")
    if is_seeded(node):
        raise Declined("it draws random numbers, and a rewrite would draw others")
    has_own_rule = nodes.writes_in_place(node) or fourier.is_transform(node) or nodes.resize_call(node)
    if has_own_rule or nodes.packet(node) in nodes.CASTS:
        return None
    if node.target in FORMULAS and not is_pointwise(node):
        read, made, *_ = nodes.tensors(node.all_input_nodes[0], node)
        if not read.shape or 0 in (*read.shape, *made.shape):
            raise Declined("it works on a single number, or on none")
    return decomposed(node, FORMULAS)


def _caveat(node: Node) -> str | None:
    if nodes.packet(node) not in _ANY_OF_EQUAL_VALUES or not is_ranking(node):
        return None
    if any(user.args[1] == 1 and user.users for user in node.users):
        return "equal values may give another index"
    return None


class _AnyOfEqualValues(Expected):
    """An index of `kthvalue` or `median` is right where the value lies there."""

    def require(self, index: int, actual: Tensor) -> None:
        if index == 1 and nodes.packet(self.call.node) in _ANY_OF_EQUAL_VALUES:
            given = nodes.arguments(self.call.node)
            positions = actual if given["keepdim"] else actual.unsqueeze(given["dim"])
            picked = self.call.args[0].gather(given["dim"], positions).reshape(actual.shape)
            require_within(0, self.leaves[0], picked, "the value at PyTorch's index")
        else:
            super().require(index, actual)


RULE = Rule(
    "decomposition",
    "its decomposition into simpler operators",
    "Torch-TensorRT uses only some of torch's decompositions. This rule tries the rest, and has formulas of its own "
    "for operators such as `hypot`, `median` and `cummax`. In `kthvalue` and `median`, equal values may give another "
    "index.",
    ROUNDING,
    _offer,
    _AnyOfEqualValues,
    caveat=_caveat,
)
