"""A value other than the default for every keyword of every release's `compile()`."""

import ast

from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.settings import signature

REFUSED = {"arg_inputs", "kwarg_inputs", "device", "dryrun", "target_compute_capabilities"}
OBJECTS = {"custom_engine_cache", "autocast_calibration_dataloader"}
VALUES = {
    "enabled_precisions": "float16", "engine_capability": "SAFETY", "min_block_size": 2, "optimization_level": 1,
    "torch_executed_ops": "aten.sin", "torch_executed_modules": "torch.nn.modules.activation.Tanh",
    "num_avg_timing_iters": 2, "max_aux_streams": 1, "tiling_optimization_level": "fast", "max_partition_size": 10**9,
    "autocast_low_precision_type": "bfloat16", "autocast_excluded_nodes": "0", "autocast_excluded_node_names": "relu",
    "autocast_excluded_ops": "aten.relu", "autocast_max_output_threshold": 100.0,
    "autocast_model_regions": "reclassify",
    "autocast_max_depth_of_reduction": 8, "dynamic_shapes_kernel_specialization_strategy": "eager",
    "disabled_constant_fold_exclusions": [], "tuning_search": "full", "accuracy_algorithm": "l1",
    "accuracy_threshold": 0.1, "accuracy_atol": 0.1, "accuracy_rtol": 0.1, "tuning_timeout_s": 5,
}  # fmt: skip
APART = [
    ["require_full_compilation"],
    ["enabled_precisions", "use_explicit_typing", "use_fast_partitioner", "max_partition_size"],
]
"""These would rule out other settings, or skip the steps that others change."""


def every_setting(release):
    """A few groups of settings, which between them change every one that splitcheck accepts for the release."""
    known = signature(locate(release))
    changed = {name: _changed(release, name, known) for name in known.keys() - REFUSED - OBJECTS}
    apart = [{name: changed.pop(name) for name in names if name in changed} for names in APART]
    if "enabled_precisions" in known:
        changed["use_explicit_typing"] = True
        apart[1]["use_explicit_typing"] = False
    return [group for group in (changed, *apart) if group]


def _changed(release, name, known):
    kind = ast.unparse(known[name])
    if name in VALUES:
        return VALUES[name]
    if "bool" in kind:
        return not _default(release, name)
    return 2**34 if "int" in kind else name


def _default(release, name):
    text = (locate(release).package / "dynamo" / "_defaults.py").read_text()
    return f"\n{name.upper()} = True" in text
