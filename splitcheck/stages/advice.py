"""What to change first. Every figure comes from partitioning again with the change made."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.jobs import Job
from splitcheck.core.policies import NAMED, STOCK, Policy
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Advice, Step
from splitcheck.stages.diagnose.crossings import crossing_bytes
from splitcheck.stages.diagnose.hints import has_own_remedy
from splitcheck.stages.fix.offers import Offer
from splitcheck.toolchain.networks.converting import failing_nodes
from splitcheck.toolchain.partitioning.checks import has_dynamic_shapes, has_policies
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan, Scenario

SHOWN = 4
_CONVERTERS_TRIED = 3
_PAIRS_TRIED = 6
_QUICK_GLOBAL_NODES = 300  # the global partitioner is far slower than the fast one
_EXACT = "none"
_SETTING, _FIX, _POLICY, _CONVERTER = _EFFORTS = range(4)


@dataclass(frozen=True, eq=False)
class _Lever:
    step: Step
    pull: Callable[[Scenario], Scenario]
    effort: int = _SETTING
    fixed: Partitioner | None = None
    """The rewritten program."""


Levers = tuple[_Lever, ...]


def advise(partitioner: Partitioner, job: Job, offers: list[Offer], converting: bool) -> tuple[Advice, ...]:
    """When `converting`, a change is left out if it brings a node that fails into an engine."""
    policy = STOCK if STOCK in job.chosen_policies else job.chosen_policies[0]
    trials = _Trials(partitioner, policy)
    levers = tuple(_levers(partitioner, trials.base, policy, offers, deep=job.advice == "deep"))
    idle = [lever for lever in levers if trials.gain((lever,)) is None]
    pairs = itertools.islice(itertools.combinations(idle, 2), _PAIRS_TRIED)
    together = (tuple(lever for lever in levers if lever.effort <= effort) for effort in _EFFORTS)
    tried = [*((lever,) for lever in levers), *pairs, *together]
    found = dict.fromkeys(trials.fewest(each) for each in tried if each and trials.gain(each))
    ranked = sorted(found, key=trials.rank, reverse=True)
    if fixes := [each for each in ranked if _effort(each) == _FIX]:
        ranked.sort(key=lambda each: _effort(each) == _CONVERTER)
        ranked.insert(min(ranked.index(fixes[0]), SHOWN - 1), fixes[0])
    working = (each for each in dict.fromkeys(ranked) if not converting or trials.converts(each))
    return tuple(map(trials.advice, itertools.islice(working, SHOWN)))


def _effort(levers: Levers) -> int:
    return max(lever.effort for lever in levers)


class _Trials:
    def __init__(self, partitioner: Partitioner, policy: Policy) -> None:
        self._partitioner, self._policy = partitioner, policy
        self.base = partitioner.plan(Scenario(policy))

    def _pulled(self, levers: Levers) -> tuple[Partitioner, Scenario]:
        scenario, partitioner = Scenario(self._policy), self._partitioner
        for lever in levers:
            scenario, partitioner = lever.pull(scenario), lever.fixed or partitioner
        return partitioner, scenario

    def plan(self, levers: Levers) -> Plan:
        return Partitioner.plan(*self._pulled(levers))

    def converts(self, levers: Levers) -> bool:
        """`fix` alone has been converted already, and a converter that is yet to be written cannot be."""
        if all(lever.fixed for lever in levers) or _effort(levers) == _CONVERTER:
            return True
        try:
            return not failing_nodes(*self._pulled(levers))
        except SplitcheckError:
            return False

    def gain(self, levers: Levers) -> tuple[int, int] | None:
        """Cuts removed and operators taken out of PyTorch. None unless it is a gain that sends no work to PyTorch."""
        try:
            plan = self.plan(levers)
        except SplitcheckError:  # the toolchain fails with this change, so it is no remedy
            return None
        before, after = (Counter(map(nodes.op_name, each.ops(engine=False))) for each in (self.base, plan))
        if any(lever.fixed for lever in levers):  # its nodes are others
            is_kept = after.total() <= before.total()
        else:
            is_kept = after <= before and set(self.base.ops(engine=True)) <= set(plan.ops(engine=True))
        gain = (self.base.counts.cuts - plan.counts.cuts, before.total() - after.total())
        return gain if is_kept and plan.compile_error in (None, self.base.compile_error) and gain > (0, 0) else None

    def rank(self, levers: Levers) -> tuple[int, ...]:
        advice = self.advice(levers)
        return advice.cuts_removed, advice.bytes_saved or 0, advice.ops_gained, -_effort(levers), -len(levers)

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
        plan, gain = self.plan(levers), self.gain(levers) or (0, 0)
        before, after = crossing_bytes(self.base), crossing_bytes(plan)
        saved = None if before is None or after is None else before - after
        steps = tuple(each.step for each in levers)
        return Advice(steps, self._policy.name, plan.counts.engines, plan.counts.torch_segments, *gain, saved)


def _levers(partitioner: Partitioner, base: Plan, policy: Policy, offers: list[Offer], deep: bool) -> Iterator[_Lever]:
    """The changes worth trying. Where one of several serves, the first stays."""
    settings = partitioner.lowered.settings
    refused = [node for node in base.ops(engine=False) if node not in base.supported]
    inside = [inner for node in refused for branch in nodes.branches(node) for inner in nodes.walk(branch)]
    resizes = any(node.target in policy_rules.RESIZES for node in refused + inside)
    dtypes = {nodes.dtype(each) for node in refused + inside for each in (node, *node.all_input_nodes)}
    if not base.ops(engine=False):
        return
    yield from (_Lever(offer.step, lambda scenario: scenario, _FIX, offer.fixed) for offer in offers)
    if resizes and policy == STOCK and has_policies():
        cost = "float64 weights move pixels by a few thousandths; see `splitcheck drift`"
        yield _setting("convert_antialiased_resize", True, "fuse antialiased resizes", cost)
    if settings.min_block_size > 1:
        yield _setting("min_block_size", 1, "keep small engines", _EXACT)
    if torch.float64 in dtypes and not settings.truncate_double:
        yield _setting("truncate_double", True, "run float64 as float32", "about 7 digits remain of 16")
    if base.counts.cuts > 1 and (deep or len(partitioner.lowered.module.graph.nodes) <= _QUICK_GLOBAL_NODES):
        yield _setting("use_fast_partitioner", not settings.use_fast_partitioner, "use the other partitioner", _EXACT)
    if (resizes or torch.uint8 in dtypes) and has_policies():
        yield from (_DEFAULT, _ALL) if resizes else (_DEFAULT,)
    cured = {name for offer in offers for name in offer.cured}
    lacking = [node for node in refused if node.name not in cured and _a_converter_is_the_remedy(node)]
    for target, _ in Counter(node.target for node in lacking).most_common(_CONVERTERS_TRIED):
        yield _converter([node for node in lacking if node.target is target])


def _a_converter_is_the_remedy(node: Node) -> bool:
    only_writes = all(user.target is nodes.after_call for user in node.users)  # that takes a plugin
    is_a_type_it_lacks = any(each.dtype == "uint8" or "complex" in each.dtype for each in nodes.tensors(node))
    is_special = (
        node.target in (*policy_rules.RESIZES, policy_rules.CAST) or has_own_remedy(node) or bool(nodes.branches(node))
    )
    return not (only_writes or is_a_type_it_lacks or is_special)


def _setting(name: str, value: Any, action: str, cost: str) -> _Lever:
    step = Step(action, f"{name}={value}", cost)
    return _Lever(step, lambda scenario: replace(scenario, settings={**scenario.settings, name: value}))


def _policy(name: str, cost: str) -> _Lever:
    step = Step(f"compile under the {name} policy", f'with splitcheck.policy("{name}"):', cost)
    return _Lever(step, lambda scenario: replace(scenario, policy=NAMED[name]), _POLICY)


def _converter(calls: list[Node]) -> _Lever:
    target, op = calls[0].target, nodes.op_name(calls[0])
    arguments = f"torch.ops.{op}" if isinstance(target, torch._ops.OperatorBase) else op.removeprefix("_")
    if any(map(has_dynamic_shapes, calls)):
        arguments += ", supports_dynamic_shapes=True"
    step = Step(f"write a converter for {op}", f"@dynamo_tensorrt_converter({arguments})", "depends on the converter")
    return _Lever(step, lambda scenario: replace(scenario, assumed=scenario.assumed | {target}), _CONVERTER)


_DEFAULT = _policy("default", "uint8 stays exact; resizes get the weights of PyTorch's CUDA kernel")
_ALL = _policy("all", "uint8 stays exact; resizes may differ from PyTorch in the last bits")
