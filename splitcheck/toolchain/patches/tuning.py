"""Skipping work that Torch-TensorRT and torch repeat, and that alters no answer."""

import functools
from contextlib import AbstractContextManager

from torch._export import utils as export_utils

from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import converter_registry
from splitcheck.toolchain.patches.scoped import replaced


def registry_unvalidated() -> AbstractContextManager[None]:
    """Every lookup of one converter would check the types of all of them."""
    return replaced(converter_registry().ConverterRegistry, "validate_invariants", lambda _: None)


def operators_listed_once() -> AbstractContextManager[None]:
    """For one lowering. torch looks up every composite operator again for each namespace of operators."""
    name = "_materialize_cpp_cia_ops"
    return replaced(export_utils, name, functools.cache(original(export_utils, name)))
