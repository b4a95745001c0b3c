"""A value other than the default for every keyword of every release's `compile()`."""

import ast

from splitcheck.toolchain.locate import locate
from splitcheck.toolchain.settings import signature

REFUSED = {"arg_inputs", "kwarg_inputs", "device", "dryrun", "target_compute_capabilities"}
OBJECTS = {"custom_engine_cache", "autocast_calibration_dataloader"}
VALUES = {
    "enabled_precisions": "float16", "engine_capability": "SAFETY", "min_block_size": 2, "optimization_level": 1,
    "torch_executed_ops": "aten.sin", "torch_executed_modules": "torch.nn.modules.activation.Tanh",
    "num_avg_timing_iters": 2, "max_aux_streams": 1, "tiling_optimization_level": "fast", "max_partition_size": 10**9,
    "autocast_low_precision_type": "bfloat16", "autocast_excluded_nodes": "0", "autocast_excluded_node_names": "relu",
    "autocast_excluded_ops": "aten.relu", "autocast_max_output_threshold": 100.0, "autocast_model_regions": "reclassify",
    "autocast_max_depth_of_reduction": 8, "dynamic_shapes_kernel_specialization_strategy": "eager",
    "disabled_constant_fold_exclusions": [], "tuning_search": "full", "accuracy_algorithm": "l1",
    "accuracy_threshold": 0.1, "accuracy_atol": 0.1, "accuracy_rtol": 0.1, "tuning_timeout_s": 5,
}  # fmt: skip
COMPANIONS = {
    "enabled_precisions": {"use_explicit_typing": False},
    "enable_weight_streaming": {"use_explicit_typing": True},
    "refit_identical_engine_weights": {"immutable_weights": False},
    "strip_engine_weights": {"immutable_weights": False},
    **{name: {"enable_autocast": True, "autocast_low_precision_type": "float16"} for name in VALUES if "autocast" in name},
}
"""What a setting needs beside it to be accepted, or to have an effect."""


def every_setting(release):
    """Each setting's name, with settings that change it."""
    known = signature(locate(release))
    for name in known.keys() - REFUSED - OBJECTS:
        companions = {key: value for key, value in COMPANIONS.get(name, {}).items() if key in known}
        kind = ast.unparse(known[name])
        if name in VALUES:
            yield name, companions | {name: VALUES[name]}
        elif "bool" in kind:
            yield name, companions | {name: not _default(release, name)}
        else:
            yield name, companions | {name: 2**34 if "int" in kind else name}


def _default(release, name):
    text = (locate(release).package / "dynamo" / "_defaults.py").read_text()
    return f"\n{name.upper()} = True" in text
