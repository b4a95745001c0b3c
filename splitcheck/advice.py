"""What to change first. Every figure comes from partitioning again with the change made."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from splitcheck import nodes, rules
from splitcheck.archive.load import Model
from splitcheck.errors import SplitcheckError
from splitcheck.jobs import Job
from splitcheck.policies import NAMED, STOCK, Policy
from splitcheck.reasons import PT2E_OPERATORS
from splitcheck.report import Advice, Step
from splitcheck.rewrite.choose import choose
from splitcheck.toolchain.checks import has_dynamic_shapes, has_policies
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.partition import Partitioner, Plan, Scenario

SHOWN = 4
_CONVERTERS_TRIED = 3
_PAIRS_TRIED = 6
_QUICK_GLOBAL_NODES = 300  # the global partitioner is far slower than the fast one
_EXACT = "none"


@dataclass(frozen=True, eq=False)
class _Lever:
    step: Step
    pull: Callable[[Scenario], Scenario]
    effort: int = 0
    """0 for a setting, 1 for something of splitcheck's, 2 for a converter that has to be written."""


_FIX = _Lever(
    Step(
        "rewrite the file",
        "splitcheck fix MODEL.pt2 --output FIXED.pt2",
        "uint8 stays exact; resizes get the weights of PyTorch's CUDA kernel",
    ),
    lambda scenario: scenario,
    effort=1,
)
Levers = tuple[_Lever, ...]


def advise(model: Model, partitioner: Partitioner, job: Job) -> tuple[Advice, ...]:
    policy = STOCK if STOCK in job.chosen_policies else job.chosen_policies[0]
    trials = _Trials(model, partitioner, job, policy)
    if not trials.base.ops(engine=False):
        return ()
    levers = tuple(_levers(partitioner, trials.base, policy, deep=job.advice == "deep"))
    idle = [lever for lever in levers if trials.gain((lever,)) is None]
    pairs = itertools.islice(itertools.combinations(idle, 2), _PAIRS_TRIED)
    together = (tuple(lever for lever in levers if lever.effort <= effort) for effort in range(3))
    tried = [*((lever,) for lever in levers), *pairs, *together]
    found = dict.fromkeys(trials.fewest(each) for each in tried if each and trials.gain(each))
    ranked = sorted(
        found, key=lambda each: (trials.gain(each), -max(lever.effort for lever in each), -len(each)), reverse=True
    )
    return tuple(trials.advice(each) for each in ranked[:SHOWN])


class _Trials:
    def __init__(self, model: Model, partitioner: Partitioner, job: Job, policy: Policy) -> None:
        self._model, self._partitioner, self._job, self._policy = model, partitioner, job, policy
        self.base = partitioner.plan(Scenario(policy))

    @cached_property
    def _fixed(self) -> Partitioner:
        choice = choose(self._model.program, self._partitioner, self._job.settings)
        return Partitioner(lower(choice.program, self._job.settings)) if choice.applied else self._partitioner

    def plan(self, levers: Levers) -> Plan:
        scenario = Scenario(self._policy)
        for lever in levers:
            scenario = lever.pull(scenario)
        return (self._fixed if _FIX in levers else self._partitioner).plan(scenario)

    def gain(self, levers: Levers) -> tuple[int, int] | None:
        """Cuts removed and operators taken out of PyTorch. None unless it is a gain that sends no work to PyTorch."""
        try:
            plan = self.plan(levers)
        except SplitcheckError:  # the toolchain fails with this change, so it is no remedy
            return None
        before, after = (Counter(map(nodes.op_name, each.ops(engine=False))) for each in (self.base, plan))
        kept = _FIX in levers or set(self.base.ops(engine=True)) <= set(plan.ops(engine=True))
        gain = (self.base.counts.cuts - plan.counts.cuts, before.total() - after.total())
        compiles = plan.compile_error in (None, self.base.compile_error)
        return gain if kept and compiles and after <= before and gain > (0, 0) else None

    def fewest(self, levers: Levers) -> Levers:
        """Take the milder policy where it serves, then drop each step that the gain does not need, the last first."""
        milder = tuple(dict.fromkeys(_DEFAULT if each is _ALL else each for each in levers))
        if self._serves_as_well(milder, levers):
            levers = milder
        for lever in reversed(levers):
            rest = tuple(each for each in levers if each is not lever)
            if rest and self._serves_as_well(rest, levers):
                levers = rest
        return levers

    def _serves_as_well(self, candidate: Levers, levers: Levers) -> bool:
        return (self.gain(candidate) or (0, 0)) >= (self.gain(levers) or (0, 0))

    def advice(self, levers: Levers) -> Advice:
        counts, gain = self.plan(levers).counts, self.gain(levers) or (0, 0)
        return Advice(
            tuple(each.step for each in levers), self._policy.name, counts.engines, counts.torch_segments, *gain
        )


def _levers(partitioner: Partitioner, base: Plan, policy: Policy, deep: bool) -> Iterator[_Lever]:
    """The changes worth trying, the cheapest to make first."""
    settings = partitioner.lowered.settings
    refused = [node for node in base.ops(engine=False) if node not in base.supported]
    inside = [inner for node in refused for branch in nodes.branches(node) for inner in nodes.walk(branch)]
    resizes = any(node.target in rules.RESIZES for node in refused + inside)
    dtypes = {nodes.dtype(each) for node in refused + inside for each in (node, *node.all_input_nodes)}
    if resizes and policy == STOCK and has_policies():
        cost = "float64 weights move pixels by a few thousandths; see `splitcheck drift`"
        yield _setting("convert_antialiased_resize", True, "fuse antialiased resizes", cost)
    if settings.min_block_size > 1:
        yield _setting("min_block_size", 1, "keep small engines", _EXACT)
    if torch.float64 in dtypes and not settings.truncate_double:
        yield _setting("truncate_double", True, "run float64 as float32", "about 7 digits remain of 16")
    if base.counts.cuts > 1 and (deep or len(partitioner.lowered.module.graph.nodes) <= _QUICK_GLOBAL_NODES):
        yield _setting("use_fast_partitioner", not settings.use_fast_partitioner, "use the other partitioner", _EXACT)
    if resizes or torch.uint8 in dtypes:
        if deep:
            yield _FIX
        if has_policies():
            yield from (_DEFAULT, _ALL) if resizes else (_DEFAULT,)
    lacking = [node for node in refused if _a_converter_is_the_remedy(node)]
    for target, _ in Counter(node.target for node in lacking).most_common(_CONVERTERS_TRIED):
        yield _converter([node for node in lacking if node.target is target])


def _a_converter_is_the_remedy(node: Node) -> bool:
    has_own_remedy = node.target in rules.RESIZES or nodes.op_name(node).startswith(PT2E_OPERATORS)
    only_writes = all(user.target is nodes.after_call for user in node.users)  # that takes a plugin
    return not has_own_remedy and not only_writes and nodes.dtype(node) != torch.uint8


def _setting(name: str, value: Any, action: str, cost: str) -> _Lever:
    step = Step(action, f"{name}={value}", cost)
    return _Lever(step, lambda scenario: replace(scenario, settings={**scenario.settings, name: value}))


def _policy(name: str, cost: str) -> _Lever:
    step = Step(f"compile under the {name} policy", f'with splitcheck.policy("{name}"):', cost)
    return _Lever(step, lambda scenario: replace(scenario, policy=NAMED[name]), effort=1)


def _converter(calls: list[Node]) -> _Lever:
    target, op = calls[0].target, nodes.op_name(calls[0])
    arguments = f"torch.ops.{op}" if isinstance(target, torch._ops.OperatorBase) else op.removeprefix("_")
    if any(map(has_dynamic_shapes, calls)):
        arguments += ", supports_dynamic_shapes=True"
    step = Step(f"write a converter for {op}", f"@dynamo_tensorrt_converter({arguments})", "depends on the converter")
    return _Lever(step, lambda scenario: replace(scenario, assumed=scenario.assumed | {target}), effort=2)


_DEFAULT = _policy("default", "uint8 stays exact; resizes get the weights of PyTorch's CUDA kernel")
_ALL = _policy("all", "uint8 stays exact; resizes may differ from PyTorch in the last bits")
