from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.stages.fix.decomposing import decomposed
from splitcheck.stages.fix.formulas import FORMULAS, fourier
from splitcheck.stages.fix.rule import ROUNDING, Declined, Form, Rule


def _offer(node: Node) -> Form | None:
    if nodes.is_attention(node):
        raise Declined("attention is left to the setting decompose_attention")
    if is_seeded(node):
        raise Declined("it draws random numbers, and a rewrite would draw others")
    has_own_rule = nodes.writes_in_place(node) or fourier.is_transform(node) or nodes.resize_call(node)
    if has_own_rule or nodes.packet(node) in nodes.CASTS:
        return None
    return decomposed(node, FORMULAS)


RULE = Rule(
    "decomposition",
    "its decomposition into simpler operators",
    "torch can spell out hundreds of operators in simpler ones, and Torch-TensorRT uses only some of those. This rule "
    "tries the rest. Where torch's ends in something that TensorRT lacks, such as `hypot`, `median` or `cummax`, "
    "splitcheck has a formula of its own.",
    ROUNDING,
    _offer,
)
