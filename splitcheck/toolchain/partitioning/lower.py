"""Lowering a program with the toolchain's own `compile()`, stopped where partitioning begins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.utils._pytree import tree_leaves

from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.interface import state_inputs
from splitcheck.graph.operator_kinds import is_cast, is_move
from splitcheck.graph.walks import writes_to
from splitcheck.toolchain.blame import blame
from splitcheck.toolchain.call.code import evaluate
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.install.hooks import Hook, moved
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches import complex_passes, host, narrowing, newer_torch, no_gpu, origins, stand_in_order
from splitcheck.toolchain.patches.capture import Captured, stopping_at, unproven_masks, watching
from splitcheck.toolchain.patches.tensorrt_10 import is_weakly_typed
from splitcheck.toolchain.patches.tuning import operators_listed_once, other_accelerators_left_out
from splitcheck.toolchain.quiet import collector_paused

_EFFICIENT_ATTENTION = nodes.aten._scaled_dot_product_efficient_attention
_KV_CACHES = "_predicted_kv_bindings"
_WRITTEN_BACK = "_copyback_mutation_buffers"
_WITHOUT_SIDE_EFFECTS = {"offload_module_to_cpu": False, "cache_built_engines": False, "reuse_cached_engines": False}
"""These would move the caller's weights or touch the engine cache, and they change no answer."""


class Settings(Protocol):
    """What the rest of splitcheck reads of Torch-TensorRT's `CompilationSettings`."""

    min_block_size: int
    truncate_double: bool
    use_fast_partitioner: bool


@dataclass(frozen=True)
class Lowered:
    module: GraphModule
    settings: Settings
    kv_caches: tuple[str, ...]
    """Inputs whose write-back lowering has dropped, counting on an engine to update them in place."""
    taken_as_causal: tuple[Node, ...]
    """Attention whose mask lowering has replaced with `is_causal=True`, without proof."""
    buffers: Mapping[str, torch.Tensor]
    """Those that the model changes. They are the module's last inputs."""
    written_back: tuple[str, ...]
    """The buffers whose new values are the module's last outputs."""
    call: CompileCall
    """What was lowered, and how."""
    narrowed: Mapping[Node, str]
    """The program's nodes whose lowering took sizes out of a dynamic dimension's range, each with what it did."""

    @cached_property
    def originals(self) -> Sequence[Node]:
        """The program's nodes, in the order of a `walk`."""
        return list(nodes.walk(self.call.program.graph_module))

    def original_of(self, node: Node) -> Node | None:
        """The program's node that a lowered one comes from. None for one that a pass has added."""
        position = nodes.origin(nodes.producer(node))
        if position is None:
            return None
        return self.originals[position]

    def cache_written_by(self, node: Node) -> str | None:
        """The buffer that an engine updates in place with this node's result, if any."""
        if nodes.packet(node) not in nodes.CACHE_WRITES or node.all_input_nodes[0].name not in self.kv_caches:
            return None
        inputs = self.module.graph.find_nodes(op="placeholder")
        lifted = dict(zip((given.name for given in inputs[-len(self.buffers) :]), self.buffers, strict=True))
        return lifted[node.all_input_nodes[0].name]

    @cached_property
    def written_attributes(self) -> dict[str, torch.Tensor]:
        """The buffers that the module writes to in place. Before 2.14, lowering makes no inputs of them."""
        attributes = self.module.graph.find_nodes(op="get_attr")
        return {str(node.target): nodes.attribute(self.module, node) for node in attributes if writes_to(node)}

    @cached_property
    def half_steps(self) -> dict[Node, torch.dtype]:
        """The program's operators that compute in half precision, by their own types or by autocast."""
        steps = {}
        for node in filter(nodes.is_operator, (*self.originals, *nodes.walk(self.module))):
            original = self.original_of(node) or node
            if half := _half_type(node, original):
                steps[original] = half
        return steps

    @cached_property
    def half(self) -> torch.dtype | None:
        """The coarsest half-precision type that the model computes in."""
        return coarsest_half(self.half_steps.values())

    @property
    def precision(self) -> str:
        """The name of the coarsest floating-point type that the compiled model may compute in."""
        if self.picks_precision:
            settings: Any = self.settings
            allowed = {upstream().dtype.bf16: "bfloat16", upstream().dtype.f16: "float16"}
            for dtype, name in allowed.items():
                if dtype in settings.enabled_precisions:
                    return name
        return nodes.dtype_name(self.half or torch.float32)

    @property
    def picks_precision(self) -> bool:
        """Whether `enabled_precisions` leaves it to TensorRT to run layers in less than float32."""
        settings: Any = self.settings
        return is_weakly_typed(settings) and set(settings.enabled_precisions) != {upstream().dtype.float32}


@contextmanager
def ready_to_compile(call: CompileCall) -> Iterator[tuple[CompileCall, ExportedProgram]]:
    """Yields the call, and a copy of its program, which `compile()` can lower on this machine within the block."""
    call = replace(call, settings={**call.settings, **_WITHOUT_SIDE_EFFECTS})
    copy = call.own_program()
    newer_torch.restore_dropout_clones(copy.graph_module)
    _give_own_state(copy)
    with (
        host.any_host(),
        operators_listed_once(),
        other_accelerators_left_out(copy.graph_module),
        no_gpu.lowering(copy),
        complex_passes.complex_pass_on_host(),
        complex_passes.legacy_complex_pass_faked(),
        newer_torch.metadata_updater_mended(),
        origins.recorded(copy.graph_module),
        stand_in_order.kept_in_place(),
    ):
        yield call, copy


@collector_paused()
def lower(call: CompileCall) -> Lowered:
    program = call.program
    compiler = upstream("dynamo._compiler")
    lifting: AbstractContextManager[list[Any]] = nullcontext([])
    if has(Hook.LIFTED_BUFFERS):
        lifting = watching(compiler, "lift_mutated_buffers")
    try:
        with (
            _use_lazy_graph_module(True),  # torch's own switch: no Python is generated for a graph that never runs
            ready_to_compile(call) as (harmless, copy),
            stopping_at(compiler, "compile_module"),
            narrowing.watched(copy) as narrowings,
            lifting as lifted,
            unproven_masks() as masked,
        ):
            evaluate(harmless.compile(), {"program": copy})
    except Captured as captured:
        module, _inputs, _keyword_inputs, compilation_settings, *_ = captured.args
        if has(Hook.CAUSAL_MASKS) and not has(Hook.CAUSAL_PROOF):  # these drop the mask without a look at it
            masked = _once_masked(module, program)
        unmasked = tuple(node for node in masked if nodes.packet(node) is _EFFICIENT_ATTENTION and node.args[3] is None)
        buffers, caches, written_back = _lifted_state(lifted)
        originals = list(nodes.walk(program.graph_module))
        narrowed = {originals[-1 if position is None else position]: how for position, how in narrowings.items()}
        return Lowered(module, compilation_settings, caches, unmasked, buffers, written_back, call, narrowed)
    except Exception as error:
        raise blame(error) from error
    raise SplitcheckError("Torch-TensorRT's compile() returned without partitioning. Upgrade splitcheck.")


def coarsest_half(dtypes: Iterable[torch.dtype | None]) -> torch.dtype | None:
    present = set(dtypes)
    return next((half for half in (torch.bfloat16, torch.float16) if half in present), None)


def _half_type(node: Node, original: Node) -> torch.dtype | None:
    """Storing or moving values that the model already has in half precision rounds nothing."""
    made = coarsest_half(map(nodes.dtype, tree_leaves(nodes.value(node))))
    if is_cast(node):
        is_narrowing = is_cast(original) and nodes.dtype(original) == made != nodes.dtype(node.args[0])
        return made if is_narrowing else None  # one that autocast has added counts for the step that reads it
    if is_move(node):
        if made in map(nodes.dtype, tree_leaves(nodes.value(original))):
            return None
        return made
    if not nodes.tensors(node):
        return None
    return made or coarsest_half(map(nodes.dtype, node.all_input_nodes))


def _give_own_state(program: ExportedProgram) -> None:
    """Unless lowering makes an input of a tensor, constant folding carries out a write like `self.steps += 1`."""
    state = set(state_inputs(program))
    if has(Hook.LIFTED_BUFFERS):
        state -= set(program.graph_signature.buffers)

    def own(held: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _cloned(value) if name in state else value for name, value in held.items()}

    program._state_dict = own(program.state_dict)
    program._constants = own(program.constants)


def _cloned(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(tensor.detach().clone(), tensor.requires_grad)
    return tensor.detach().clone()


def _once_masked(lowered: GraphModule, program: ExportedProgram) -> list[Node]:
    originals = enumerate(nodes.walk(program.graph_module))
    masked = {at for at, node in originals if "attention" in str(nodes.packet(node)) and any(node.args[3:4])}
    return [node for node in lowered.graph.nodes if nodes.origin(node) in masked]


def _lifted_state(results: list[Any]) -> tuple[dict[str, torch.Tensor], tuple[str, ...], tuple[str, ...]]:
    """From the results of `lift_mutated_buffers`: the buffers, the caches among them, and those written back."""
    for module, mutated in results:
        if mutated:
            buffers = {name: tensor for _, name, tensor in mutated}
            return buffers, _listed(module, _KV_CACHES), _listed(module, _WRITTEN_BACK)
    return {}, (), ()


def _listed(module: GraphModule, key: str) -> tuple[str, ...]:
    if key not in module.meta:
        raise moved(f"the metadata key {key}")
    return tuple(module.meta[key])
