"""Running a graph on the CPU, node by node, whatever device it was exported on."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, widened
from splitcheck.graph.interface import state_inputs

Visit = Callable[[Call], Any]
"""Stands in for each call, at any depth, and gives the result to go on with."""
State = Mapping[str, torch.Tensor]
"""Buffers by name, as an earlier call has left them."""
NO_STATE: State = MappingProxyType({})
ResultHook = Callable[[Any, Any], Any]
"""Given a node's result and its first argument, returns the result to go on with."""


@dataclass(frozen=True)
class Outcome:
    outputs: list[Any]
    inputs: list[Any]
    """As the run left them."""
    buffers: dict[str, Any]


def run_on_host(
    program: ExportedProgram, inputs: list[Any], hooks: Mapping[Node, ResultHook] | None = None
) -> list[Any]:
    """Runs a program, with a hook after some of its nodes, and gives the flat outputs."""

    def visit(call: Call) -> Any:
        if hooks and call.node in hooks:
            return hooks[call.node](call.run(), call.args[0])
        return call.run()

    return run_program(program, inputs, visit).outputs


def run_program(
    program: ExportedProgram,
    inputs: list[Any],
    visit: Visit = Call.run,
    wide: torch.dtype | None = None,
    state: State = NO_STATE,
) -> Outcome:
    """Runs a program, and leaves it, its buffers and the inputs as they were. `wide` is as in a `Call`."""
    held = {**program.state_dict, **program.constants, **state}
    given = iter(inputs)
    signature = program.graph_signature
    values = {}
    changing = state_inputs(program)
    for spec in signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            value = next(given)
        else:
            value = held[spec.target or ""]
        is_weight = spec.kind == InputKind.PARAMETER and spec.target not in changing
        if is_weight:  # each call widens it for itself
            values[spec.arg.name] = own_copy(value, needed=False)
        else:
            values[spec.arg.name] = widened(own_copy(value), wide)
    results = run_graph(program.graph_module, values.values(), lambda call: visit(replace(call, wide=wide)))
    after = {spec.target or spec.arg.name: values[spec.arg.name] for spec in signature.input_specs}
    outputs = []
    for written, result in zip(signature.output_specs, tree_leaves(results), strict=True):
        if written.kind == OutputKind.USER_OUTPUT:
            outputs.append(result)
        elif written.target:  # a functional graph returns what it would have written
            after[written.target] = result
    users = [after[spec.arg.name] for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    return Outcome(outputs, users, {name: after[name] for name in changing})


def state_after(program: ExportedProgram, outcome: Outcome) -> State:
    """The buffers that are no longer as the program has them."""
    held = {**program.state_dict, **program.constants}
    return {name: value for name, value in outcome.buffers.items() if has_changed(held[name], value)}


def has_changed(before: Any, after: Any) -> bool:
    if not isinstance(before, torch.Tensor) or before.layout != torch.strided:
        return False
    before = before.to(after.device, after.dtype)
    return not torch.equal(before, after) and not torch.allclose(before, after, 0, 0, equal_nan=True)


def own_copy(value: Any, needed: bool = True) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    on_host = value.detach().cpu()  # torchao's weights take no `to(copy=True)`
    return on_host.clone() if needed else on_host


def run_graph(module: GraphModule, inputs: Iterable[Any], visit: Visit = Call.run, state: State = NO_STATE) -> Any:
    """The graph reads `state` in place of its attributes of those names, and writes to it."""
    running = steps(module, inputs, visit, state)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        while True:
            try:
                next(running)
            except StopIteration as end:
                return end.value


def steps(
    module: GraphModule, inputs: Iterable[Any], visit: Visit, state: State = NO_STATE
) -> Generator[Node, None, Any]:
    """Pauses before each node, and returns the graph's output."""
    values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    last_reader = {source: node for node in module.graph.nodes for source in node.all_input_nodes}

    for node in module.graph.nodes:
        yield node
        args, kwargs = nodes.filled(node, values)
        if node.op == "output":
            return args[0]
        if node.op == "get_attr" and node.target in state:
            values[node] = state[node.target]
        elif node.op != "placeholder":
            values[node] = _result(module, node, args, kwargs, visit, state)
        del args, kwargs  # or they would live on while the generator is paused
        for source in node.all_input_nodes:
            if last_reader[source] is node:
                del values[source]


def _result(module: GraphModule, node: Node, args: Any, kwargs: Any, visit: Visit, state: State) -> Any:
    target: Any = node.target if node.op == "call_function" else nodes.attribute(module, node)
    if node.op == "get_attr" and isinstance(target, GraphModule):
        return lambda *operands: run_graph(target, operands, visit)
    if node.op == "get_attr":
        return own_copy(target, needed=any(map(nodes.writes_in_place, node.users)))
    if isinstance(target, GraphModule):
        return run_graph(target, args, visit, state)
    if target in nodes.REGIONS:  # what `autocast` did is in the types that its nodes record
        region = next(index for index, argument in enumerate(args) if callable(argument))
        return args[region](*args[region + 1 :])
    if node.target == "_guards_fn":
        return None
    return visit(Call(node, target, args, kwargs))
