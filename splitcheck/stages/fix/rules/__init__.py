"""The rules, one in each file, in the order that they are tried at a node: the particular before the general."""

from splitcheck.errors import UsageError, suggestion
from splitcheck.stages.fix.rule import Trigger
from splitcheck.stages.fix.rules import (
    bitwise,
    cast_first,
    ceil_mode,
    constant_size,
    decomposition,
    deform_conv,
    empty,
    fft,
    functional_write,
    in_place,
    masked_rows,
    max_with_index,
    negative_index,
    output_type,
    real_arithmetic,
    resize,
    roi_align,
    scatter_mean,
    short_fft,
    stft,
    uint8,
    uint8_resize,
    variance,
    wide_where,
)

_MODULES = (
    constant_size,
    resize,
    uint8_resize,
    stft,
    short_fft,
    fft,
    roi_align,
    deform_conv,
    max_with_index,
    ceil_mode,
    empty,
    bitwise,
    uint8,
    negative_index,
    wide_where,
    scatter_mean,
    variance,
    in_place,
    cast_first,
    decomposition,
    masked_rows,
    functional_write,
    real_arithmetic,
    output_type,
)
RULES = {module.RULE.name: module.RULE for module in _MODULES}
FOR_AUTOCAST = [name for name, rule in RULES.items() if rule.trigger == Trigger.AUTOCAST]


def parse_rule(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in RULES:
        optional = [name for name, rule in RULES.items() if rule.needs_allow]
        raise UsageError(f"Unknown rule '{typed}'.{suggestion(name, optional)}")
    return name
