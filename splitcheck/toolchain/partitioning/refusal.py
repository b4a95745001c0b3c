"""What a validator has to say about a node that it refuses: its own log message, or the condition that failed."""

import logging
import re
from typing import Any

from torch.fx import Node

from splitcheck.errors import brief
from splitcheck.toolchain.partitioning.condition import failed_condition, is_validator_code
from splitcheck.toolchain.patches.capture import logs_caught

# Plain words for conditions that do not explain themselves, by a pattern in the condition. They decide nothing, and
# a condition that matches none is shown alone.
_PLAIN_WORDS = {
    r"^one_user_validator": (
        "only its first result may be used, not indices or statistics; use amax, or argmax on its own"
    ),
    r"_has_dynamic_shapes\(": "its size arguments must be static",
    r"isinstance\((k|size|split_dim_size), int\)": "the dimension that it works along must be static",
    r"_is_absorbing_bitwise_scalar\(": "its result is a constant, as in `x & False`; remove the step",
    r"len\(rhs_meta.shape\) == 0": "its second operand has no dimensions; give it one",
    r"^bitwise_": "it takes only bool operands; write integer masks and shifts as arithmetic",
    r"^index_dtype_validator": "its indices must be int32, int64 or bool",
    r"^index_put_0d_mask_validator": "a mask with no dimensions cannot stand beside other indices",
    r"not args_bounds_check\(node.args, 3, False\)": "accumulate=True needs integer indices on the leading dimensions",
    r"^embedding_bag_validator.*len\(indices": "its indices must have one dimension",
    r"^wrapper_wraps_plugin_op": "it wraps a custom operator that works in place and has no plugin converter",
    r"^histc_validator": "give it constant bins, min and max, with min below max",
    r"^grouped_mm_validator": "it needs offs, no bias, a 2-D input and a 3-D weight",
    r"^log1p_validator.*int8": "it takes no int8 input",
    r"truncate_double`|truncate_double\)`": "float64 needs truncate_double=True",
    r"got dilation=\[1(, 1)*\]": "drop ceil_mode=True, which makes export spell the default dilation out",
    r"rejected the node with dtype": "TensorRT lacks that type; use float32, float16, int32 or int64",
    r"specifying device": "use zeros in place of empty",
}


def refusal(entries: list[Any], node: Node, settings: Any) -> str:
    """Why the converters refuse a node. The last is the general one, and others count only where they log."""
    said = ""
    for entry in reversed(entries):
        try:
            with logs_caught() as records:
                condition = failed_condition(entry.capability_validator, node, settings)
        except Exception as error:
            return f"its validator raised {brief(error)}"
        if messages := [record.getMessage() for record in records if _is_from_a_validator(record)]:
            said = re.sub(rf"\b(the )?node {node.name}\b", "the node", " ".join(messages[-1].split()))
            break
        said = said or condition
    plain = next((words for pattern, words in _PLAIN_WORDS.items() if re.search(pattern, said)), None)
    if plain:
        return f"{plain} ({said})"
    return said or "its validator refused it, and gave no reason"


def _is_from_a_validator(record: logging.LogRecord) -> bool:
    return is_validator_code(record.pathname) and not record.name.endswith("_ConverterRegistry")
