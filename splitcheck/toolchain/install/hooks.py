"""What splitcheck hooks into, and the release that each came with. The releases differ here and nowhere else.

Code asks `upstream.has(Hook.X)`, and never looks for a name with a default: a renamed hook would then pass silently.
"""

import enum
import importlib
from typing import Any

from splitcheck.core.releases import minor
from splitcheck.errors import SplitcheckError

_COMPILER = "dynamo._compiler:"
_SETTINGS = "dynamo._settings:CompilationSettings."
_SUPPORT = "dynamo.partitioning._global_partitioner:TorchTensorRTOperatorSupport."
_PASSES = "dynamo.lowering.passes."


class Hook(enum.Enum):
    """The minor version that it came with, and `module:name`. A change with no name of its own shares another's."""

    COMPILE = 9, _COMPILER + "compile"
    COMPILE_MODULE = 9, _COMPILER + "compile_module"
    CONVERT_MODULE = 9, _COMPILER + "convert_module"
    POST_LOWERING = 9, _COMPILER + "post_lowering"
    GRAPH_IO = 9, _COMPILER + "parse_graph_io"
    TAG = 9, "dynamo.partitioning._adjacency_partitioner:TRTPartitioner.tag"
    IS_SUPPORTED = 9, _SUPPORT + "is_node_supported"
    REGISTRY = 9, "dynamo.conversion._ConverterRegistry:DYNAMO_CONVERTERS"
    FEATURES = 9, "_features:ENABLED_FEATURES"

    STRONGLY_TYPED_BY_DEFAULT = RESOURCE_PARTITIONING = 10, _SETTINGS + "enable_resource_partitioning"

    DECOMPOSE_ATTENTION = 11, _SETTINGS + "decompose_attention"
    UNBACKED_VALUES_RENAMED = INVENTED_RANGES = CAUSAL_MASKS = 11, _SETTINGS + "attn_bias_is_causal"

    WHOLE_ATTENTION = COMPLEX_CHECK = 12, _SUPPORT + "_has_complex_dtype"
    COLLECTIVES = 12, "_utils:check_native_trt_collectives"

    ALWAYS_STRONGLY_TYPED = DATA_DEPENDENT_CHECK = 13, _SUPPORT + "_requires_output_allocator"
    PYTHON_ENGINE = 13, "dynamo.runtime._TorchTensorRTModule:TorchTensorRTModule.setup_engine"
    UPDATER_SUBCLASS = 13, _PASSES + "_FakeTensorUpdater:_torch_FakeTensorUpdater"

    LIFTED_BUFFERS = 14, _COMPILER + "lift_mutated_buffers"
    USER_RANGES = 14, _COMPILER + "_build_user_symbol_bounds"
    COMPLEX_ADAPTER = 14, _PASSES + "complex_decomposition_adapter:complex_decomposition_adapter"

    COMPLEX_CONSTANTS = 15, _PASSES + "complex_decomposition_adapter:_offloaded_constants_on_device"
    CAUSAL_PROOF = 15, _PASSES + "force_causal_efficient_attention:_prove_causal"
    ATTENTION_INLINED = 15, _PASSES + "decompose_unsupported_attention:_inline_traced_decomp"
    WRITEBACKS = 15, "dynamo.conversion.plugins._auto_functionalized_converter:_is_matching_writeback"
    SEGMENTS_STAY = DEVICE_CHECK = 15, _SUPPORT + "_is_explicit_non_target_region"
    RANK_CHECK = 15, _SUPPORT + "_exceeds_max_tensor_rank"
    TURING_CHECK = 15, _SUPPORT + "_has_bf16_on_turing"
    EXCLUDED_MODULES = 15, "dynamo.partitioning.common:node_in_torch_executed_module"
    PYTORCH_PLUGINS = 15, _SETTINGS + "fallback_pytorch_plugin_ops"
    ANTIALIAS = 15, _SETTINGS + "convert_antialiased_resize"
    UINT8_CHECK = 15, "dynamo.conversion.converter_utils:makes_uint8_tensor"
    DOUBLES_FROM_METADATA = RESHAPE_RESTORED = 15, _COMPILER + "restore_reshape"

    def is_in(self, version: str) -> bool:
        return minor(version) >= (2, self.value[0])


def moved(name: str) -> SplitcheckError:
    return SplitcheckError(
        f"splitcheck relies on {name}, which this torch or Torch-TensorRT does not have. "
        "Upgrade splitcheck, or name a release that it knows with --release."
    )


def original(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise moved(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}") from None


def check(version: str) -> None:
    """Raises unless the imported Torch-TensorRT has every hook that a release of its number should."""
    for hook in Hook:
        if hook.is_in(version):
            module, _, path = hook.value[1].partition(":")
            try:
                found = importlib.import_module(f"torch_tensorrt.{module}")
            except ImportError as error:
                raise moved(f"torch_tensorrt.{module}") from error
            for name in path.split("."):
                found = original(found, name)
