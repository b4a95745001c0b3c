"""The rules, one in each file, in the order that they are tried at a node: the particular before the general."""

from splitcheck.errors import UsageError, suggestion
from splitcheck.stages.fix.rule import Rule
from splitcheck.stages.fix.rules import (
    attention_layout,
    bitwise,
    cast_first,
    ceil_mode,
    constant_size,
    decomposition,
    deform_conv,
    empty,
    fft,
    grid_sample,
    in_place,
    masked_rows,
    max_with_index,
    negative_index,
    real_arithmetic,
    resize,
    roi_align,
    scatter_mean,
    short_fft,
    size_remainder,
    stft,
    uint8,
    uint8_resize,
    variance,
    wide_where,
)

_MODULES = (
    constant_size,
    size_remainder,
    resize,
    uint8_resize,
    stft,
    short_fft,
    fft,
    roi_align,
    deform_conv,
    grid_sample,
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
    real_arithmetic,
    attention_layout,
)
RULES: dict[str, Rule] = {module.RULE.name: module.RULE for module in _MODULES}
OPTIONAL = [name for name, rule in RULES.items() if rule.needs_allow]
TRANSFORMS = [module.RULE.name for module in (stft, short_fft, fft)]
"""`real-arithmetic` sees through a Fourier transform only once one of these has rewritten it."""


def parse_rule(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in RULES:
        raise UsageError(f"Unknown rule '{typed}'.{suggestion(name, OPTIONAL)}")
    return name
