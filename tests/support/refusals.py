"""A small model for each refusal that a validator can give, and words that the explanation must have."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch.export import Dim

from tests.support.models import export

aten = torch.ops.aten


@dataclass
class Refusal:
    body: object
    inputs: tuple
    says: str
    dynamic: tuple | None = None
    settings: dict = field(default_factory=dict)

    def program(self):
        return export(self.body, *self.inputs, dynamic=self.dynamic)


def floats(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int64)


ROWS = ({0: Dim("rows", min=4, max=64)},)
EVEN = ({0: 2 * Dim("half", min=2, max=32)},)
IMAGE = floats(1, 4, 9, 9)
VOLUME = floats(1, 2, 5, 5, 5)
MASK = floats(4, dtype=torch.bool)
STATS = (floats(4), floats(4), floats(4), floats(4))

HEADS = floats(1, 2, 4, 8, dtype=torch.float16)


@torch.library.custom_op("refusals::in_place", mutates_args=("x",))
def in_place(x: torch.Tensor) -> None:
    x.zero_()


REFUSALS = {
    "custom_in_place": Refusal(lambda x: in_place(x) or x * 2, (floats(4),), "no plugin converter"),
    "efficient_attention": Refusal(
        lambda q: aten._scaled_dot_product_efficient_attention(q, q, q, None, True)[0], (HEADS,), "compute_log_sumexp"
    ),
    "flash_attention": Refusal(
        lambda q: aten._scaled_dot_product_flash_attention(q, q, q, 0.0, False, True)[0], (HEADS,), "return_debug_mask"
    ),
    "cudnn_attention": Refusal(
        lambda q: aten._scaled_dot_product_cudnn_attention(q, q, q, None, False, 0.0, False, True)[0],
        (HEADS,),
        "return_debug_mask",
    ),
    "split_evenly": Refusal(lambda x: x.split(x.shape[0] // 2)[0] * 2, (floats(8),), "static", EVEN),
    "split": Refusal(lambda x: x.split([1, x.shape[0] - 1])[1] * 2, (floats(8),), "static", ROWS),
    "max_indices": Refusal(lambda x: x.max(1), (IMAGE,), "first result"),
    "min_indices": Refusal(lambda x: x.min(1), (IMAGE,), "first result"),
    "group_norm_statistics": Refusal(
        lambda x: aten.native_group_norm(x, None, None, 1, 4, 81, 2, 1e-5), (IMAGE,), "first result"
    ),
    "batch_norm_statistics": Refusal(
        lambda x, *s: aten._native_batch_norm_legit_no_training(x, *s, 0.1, 1e-5), (IMAGE, *STATS), "first result"
    ),
    "instance_norm_statistics": Refusal(
        lambda x: aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-5), (IMAGE,), "first result"
    ),
    "cat_float64": Refusal(
        lambda x, y: torch.cat([x, y]), (floats(3), floats(0, dtype=torch.float64)), "truncate_double"
    ),
    "embedding_bag": Refusal(
        lambda w, i, o: aten._embedding_bag(w, i, o)[:2], (floats(5, 3), ints(4), ints(2)), "first result"
    ),
    "glu": Refusal(lambda x: F.glu(x, 0), (floats(8, 2),), "static", EVEN),
    "cross": Refusal(
        lambda a, b: torch.linalg.cross(a, b), (floats(2, 3), floats(2, 3)), "static", ({1: Dim.AUTO}, {1: Dim.AUTO})
    ),
    "gather_float64": Refusal(
        lambda x, i: x.gather(0, i), (floats(4, dtype=torch.float64), ints(2)), "truncate_double"
    ),
    "slice_scatter": Refusal(lambda x: x.slice_scatter(x[-2:] * 2, 0, -2), (floats(8),), "dynamic", ROWS),
    "index_put": Refusal(
        lambda x, m, i: x.index_put((m, i), x[0, 0]), (floats(4, 4), floats(dtype=torch.bool), ints(2)), "mask"
    ),
    "index_add_by_mask": Refusal(
        lambda x, m: x.index_put((m,), x[0], accumulate=True), (floats(4), MASK), "accumulate"
    ),
    "cumsum": Refusal(lambda x: x.cumsum(0, dtype=torch.float64), (floats(4),), "float64"),
    "repeat": Refusal(lambda x: x.repeat([1] * 8 + [2]), (floats(4),), "rank"),
    "as_strided": Refusal(lambda x: x.as_strided((0, 2), (1, 1)), (floats(4),), "zero-sized"),
    "cast_to_int16": Refusal(lambda x: (x * 2).to(torch.int16), (floats(4),), "int16"),
    "clone_layout": Refusal(
        lambda x: x.clone(memory_format=torch.channels_last), (floats(4, 2, 3, 3),), "memory_format", ROWS
    ),
    "log1p": Refusal(lambda x: x.log1p(), (floats(4, dtype=torch.float64),), "truncate_double"),
    **{
        f"{name}_{kind}": Refusal(body, inputs, "bool")
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
        for op in [getattr(aten, name)]
        for kind, body, inputs in [
            ("tensor", op.Tensor, (ints(4), ints(4))),
            ("scalar", lambda x, op=op: op.Scalar(x, 3), (ints(4),)),
            ("scalar_tensor", lambda x, op=op: op.Scalar_Tensor(3, x), (ints(4),)),
        ]
    },
    "and_false": Refusal(lambda x: x & False, (MASK,), "constant"),
    "bitwise_not": Refusal(lambda x: ~x, (ints(4),), "bool"),
    "avg_pool2d": Refusal(lambda x: F.avg_pool2d(x, 2, divisor_override=3), (IMAGE,), "divisor_override"),
    "avg_pool3d": Refusal(lambda x: F.avg_pool3d(x, 2, ceil_mode=True), (VOLUME,), "ceil_mode"),
    "max_pool2d": Refusal(lambda x: F.max_pool2d(x, 2, dilation=2), (IMAGE,), "dilation"),
    "max_pool3d": Refusal(lambda x: F.max_pool3d(x, 2, ceil_mode=True), (VOLUME,), "ceil_mode"),
    "adaptive_max_pool2d": Refusal(
        lambda x: F.adaptive_max_pool2d(x, 2), (IMAGE,), "static", ({2: Dim("height", min=4, max=64)},)
    ),
    "adaptive_max_pool3d": Refusal(
        lambda x: F.adaptive_max_pool3d(x, 2, return_indices=True), (VOLUME,), "first result"
    ),
    "topk": Refusal(lambda x: x.topk(4000).values, (floats(5000),), "3840"),
    "sort": Refusal(lambda x: x.sort(0).values, (floats(8),), "static", ROWS),
    "histc": Refusal(lambda x: x.histc(4), (floats(8),), "min"),
    "grouped_mm": Refusal(
        torch._grouped_mm, (floats(2, 16, 16, dtype=torch.bfloat16), floats(2, 16, 16, dtype=torch.bfloat16)), "offs"
    ),
    "copy_float64": Refusal(
        lambda x, y: aten.copy(x, y), (floats(4, dtype=torch.float64), floats(4)), "truncate_double"
    ),
    "diagonal": Refusal(lambda x: x.diagonal(5), (floats(3, 3),), "zero"),
    "dropout": Refusal(lambda x: aten.native_dropout(x, 0.5, True)[0], (floats(4),), "inference"),
    "empty": Refusal(lambda x: x.new_empty(x.shape[0], 2), (floats(8),), "device", ROWS),
    "uint8_select": Refusal(lambda x: x[1], (floats(3, 2, dtype=torch.uint8),), "uint8"),
    "bilinear": Refusal(
        lambda x: F.interpolate(x, 4, mode="bilinear", antialias=True), (IMAGE,), "convert_antialiased_resize"
    ),
    "bicubic": Refusal(
        lambda x: F.interpolate(x, 4, mode="bicubic", antialias=True), (IMAGE,), "convert_antialiased_resize"
    ),
    "cond": Refusal(lambda x: torch.cond(x.sum() > 0, torch.lgamma, torch.sin, (x,)), (floats(4),), "lgamma"),
}
