"""The names that people give to precisions."""

from typing import Any

DTYPES = {
    "float32": "float f32 fp32", "float16": "half f16 fp16", "bfloat16": "bf16", "int8": "i8",
    "float8_e4m3fn": "f8 fp8 float8", "float4_e2m1fn_x2": "f4 fp4 float4",
}  # fmt: skip
"""torch's name for each precision, and the other names that torch and Torch-TensorRT have for it."""


def dtype_name(typed: Any) -> Any:
    name = str(typed).lower().rpartition(".")[2]
    return next((own for own, others in DTYPES.items() if name in (own, *others.split())), typed)
