"""Torch-TensorRT's TensorRT-RTX mode, for the length of one build.

The partition is made with the rules of standard TensorRT, which is what users deploy. Converters and the builder's
configuration must know that the bindings are TensorRT-RTX's.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches.scoped import replaced, replaced_everywhere


@contextmanager
def rtx_mode() -> Iterator[None]:
    features = original(upstream("_features"), "ENABLED_FEATURES")._replace(tensorrt_rtx=True)
    if has(Hook.COLLECTIVES):
        features = features._replace(native_trt_collectives=False)
    with (
        replaced_everywhere(upstream("_features"), "ENABLED_FEATURES", features),
        replaced(sys.modules["tensorrt"], "_package_name", "tensorrt_rtx"),
    ):
        yield
