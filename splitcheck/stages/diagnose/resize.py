"""Why an antialiased resize was refused."""

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.policy_rules import default_rule_objections
from splitcheck.report import Reason
from splitcheck.toolchain.install.upstream import location

_UINT8 = (
    "the input is uint8, which no setting converts. torchvision picks this kernel only for CPU tensors: "
    "export on the GPU, or convert to float before the resize"
)


def resize_reasons(node: Node, setting: bool | None, truncate_double: bool) -> list[Reason]:
    call = nodes.resize_call(node)
    dtype = nodes.value(node).dtype
    times = "x" if call and call.static else " × "
    sizes = " → ".join(times.join(map(str, end.shape[-2:])) for end in nodes.tensors(node.all_input_nodes[0], node))
    found = []
    if setting is None:
        found += default_rule_objections(node, location().is_rtx)
    else:
        if not setting:
            found.append(Reason("antialias-off", f"antialiased resize {sizes}, and convert_antialiased_resize is off"))
        if not dtype.is_floating_point:
            found.append(Reason("antialias-dtype", f"the input is {nodes.dtype_name(dtype)}; only float types convert"))
        elif dtype == torch.float64 and not truncate_double:
            found.append(Reason("antialias-dtype", "the input is float64, which needs truncate_double=True"))
    if dtype == torch.uint8:
        found = [reason for reason in found if reason.code != "antialias-dtype"]
        found.append(Reason("antialias-dtype", _UINT8))
    if call and not call.static:
        found.append(Reason("antialias-dynamic", f"height, width and output size must be static, and are {sizes}"))
    return found


def unconverted_resize_reasons(node: Node) -> list[Reason]:
    """For a release with no converter at all. The codes are those of a later one, so that waivers still match."""
    off, *others = resize_reasons(node, setting=False, truncate_double=False)
    message = f"{off.message.partition(', and')[0]}, for which Torch-TensorRT has a converter only from 2.15 on"
    return [Reason(off.code, message, "Upgrade Torch-TensorRT, or resize before the model."), *others]
