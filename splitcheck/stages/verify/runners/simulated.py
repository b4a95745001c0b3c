"""Running the compiled model from end to end, with each engine evaluated from its TensorRT layers."""

from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.cuda_kernels import unknown_kernels
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import Outcome, own_copy, run_graph
from splitcheck.stages.verify.deciding.findings import Mismatch
from splitcheck.stages.verify.runners.operators import EngineRun
from splitcheck.stages.verify.runners.run import Run
from splitcheck.stages.verify.runners.wires import DefinedEngine
from splitcheck.stages.verify.subject import Subject
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


class SimulatedModel:
    def __init__(self, subject: Subject, partitioner: Partitioner, scenario: Scenario) -> None:
        self.subject = subject
        with partitioner.compiled(scenario) as compiled:
            self._compiled: Any = compiled
            engines = [module for module in compiled.modules() if isinstance(module, Engine)]
            self._engines = {engine: DefinedEngine(engine) for engine in engines}
        in_engines = partitioner.plan(scenario).ops(engine=True)
        self.in_engines = {subject.original_of(inner) for node in in_engines for inner in nodes.with_inside(node)}
        """The original's nodes that run there."""
        self._unproven = unknown_kernels(partitioner.plan(scenario).ops(engine=False))

    def can_use(self, kernels: Kernels) -> bool:
        return any(kernels.applies_to(layer) for engine in self._engines.values() for layer in engine.layers)

    def __call__(self, run: Run, kernels: Kernels = Kernels.EXACT) -> Outcome:
        subject = self.subject
        lowered = subject.lowered
        inputs = list(map(own_copy, run.of.case.inputs))
        buffers = {name: own_copy(run.state.get(name, held)) for name, held in lowered.buffers.items()}
        attributes = {name: own_copy(run.state.get(name, held)) for name, held in lowered.written_attributes.items()}
        caches: dict[str, Tensor] = {}
        reshaped: dict[Node, Mismatch] = {}

        def steered(call: Call) -> Call:
            return run.of.case.steered(call, subject.original_of(call.node))

        def observed(node: Node, value: Any) -> Any:
            return run.observed(subject.original_of(node), value, subject.is_result(node))

        def observed_in_engine(node: Node, value: Any) -> Any:
            if cache := lowered.cache_written_by(node):
                caches[cache] = value
            return observed(node, value)

        def run_engine(engine: Engine, given: list[Any]) -> Any:
            return EngineRun(self._engines[engine], run, kernels, steered, observed_in_engine, reshaped).outputs(given)

        def visit(call: Call) -> Any:
            if isinstance(call.target, Engine):
                return run_engine(call.target, list(call.args))
            return observed(call.node, steered(call).run())

        if isinstance(self._compiled, Engine):
            results = tree_leaves(run_engine(self._compiled, [*inputs, *buffers.values()]))
        else:
            results = tree_leaves(run_graph(self._compiled, [*inputs, *buffers.values()], visit, attributes))
        if self._has_wrong_rank(results) and not run.operators.differing:
            run.operators.differing = reshaped
        run.operators.unchecked |= run.of.undefined_results(self.in_engines) | self._unproven
        count = len(results) - len(lowered.written_back)
        written_back = dict(zip(lowered.written_back, results[count:], strict=True))
        return Outcome(results[:count], inputs, attributes | buffers | written_back | caches)

    def _has_wrong_rank(self, results: list[Any]) -> bool:
        recorded = map(nodes.value, tree_leaves(self.subject.lowered.module.graph.output_node().args[0]))
        return any(getattr(a, "ndim", 0) != getattr(b, "ndim", 0) for a, b in zip(recorded, results, strict=True))
