"""What to change first. Every figure comes from partitioning again with the change made."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from torch.fx import Node

from splitcheck.core.policies import NAMED, STOCK
from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Advice, Step
from splitcheck.stages.diagnose.crossings import crossing_bytes
from splitcheck.stages.diagnose.hints import has_own_remedy
from splitcheck.stages.fix.offers import Offer
from splitcheck.stages.remedies.cures import pursued
from splitcheck.stages.remedies.fewest import fewest
from splitcheck.stages.remedies.remedy import Effort, Remedy
from splitcheck.stages.remedies.score import Result, Stage, Values, result, score
from splitcheck.stages.remedies.search import Remedies, Search, Trial
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import of_cuts
from splitcheck.toolchain.install.upstream import location
from splitcheck.toolchain.partitioning.checks import has_dynamic_shapes

SHOWN = 4
_CONVERTERS_TRIED = 3
_PAIRS_TRIED = 6
_NO_GAIN = (0, 0)


def advise(search: Search, offers: list[Offer]) -> tuple[Advice, ...]:
    """The best few changes. Each is one with which the model compiles."""
    adviser = _Adviser(search)
    remedies = tuple(adviser.remedies(offers))
    idle = [remedy for remedy in remedies if adviser.gain((remedy,)) == _NO_GAIN]
    pairs = itertools.islice(itertools.combinations(idle, 2), _PAIRS_TRIED)
    together = (tuple(remedy for remedy in remedies if remedy.effort <= effort) for effort in Effort)
    tried = [*((remedy,) for remedy in remedies), *pairs, *together]
    helpful = dict.fromkeys(adviser.pruned(group) for group in tried if group and adviser.gain(group) > _NO_GAIN)
    ranked = sorted(helpful, key=lambda group: score(adviser.trial(group), Stage.PARTITION))
    working = filter(None, map(adviser.proven, _with_fix_in_view(ranked)))
    shown = itertools.islice(working, SHOWN)
    return tuple(dict.fromkeys(map(adviser.advice, shown)))


def _with_fix_in_view(ranked: list[Remedies]) -> list[Remedies]:
    """Where `fix` helps, it is among those that are shown, and comes before any converter."""
    best_fix = next((group for group in ranked if _effort(group) == Effort.FIX), None)
    if best_fix is None:
        return ranked
    ranked = sorted(ranked, key=lambda group: _effort(group) == Effort.CONVERTER)
    position = min(ranked.index(best_fix), SHOWN - 1)
    ranked.remove(best_fix)
    ranked.insert(position, best_fix)
    return ranked


def _effort(remedies: Remedies) -> Effort:
    return max(remedy.effort for remedy in remedies)


class _Adviser:
    def __init__(self, search: Search) -> None:
        policies = search.job.chosen_policies
        self._search = search
        self._policy = STOCK if STOCK in policies else policies[0]
        self.trial = functools.cache(functools.partial(search.apply, policy=self._policy))
        self._base = self.trial(())

    def gain(self, remedies: Remedies) -> tuple[int, int]:
        """Cuts removed, and operators taken out of PyTorch. A change that sends work to PyTorch has no gain."""
        trial = self.trial(remedies)
        base = self._base.plan
        if trial.refusal or trial.plan.compile_error not in (None, base.compile_error):
            return _NO_GAIN
        before = Counter(map(nodes.op_name, base.ops(engine=False)))
        after = Counter(map(nodes.op_name, trial.plan.ops(engine=False)))
        if trial.lowering is self._base.lowering:
            is_kept = after <= before and set(base.ops(engine=True)) <= set(trial.plan.ops(engine=True))
        else:  # its nodes are others
            is_kept = after.total() <= before.total()
        gain = (base.counts.cuts - trial.plan.counts.cuts, before.total() - after.total())
        return max(gain, _NO_GAIN) if is_kept else _NO_GAIN

    def proven(self, remedies: Remedies) -> Remedies:
        """The remedies, with the settings that the model already needed to compile. Empty if they do harm."""
        if _effort(remedies) == Effort.CONVERTER:  # one that is yet to be written cannot be run
            if self._base.conversion.failures:
                return ()
            return remedies
        trial = self.trial(remedies)
        if trial.compile_error and self._base.compile_error:
            trial = pursued(trial, Stage.CONVERSION)
        if trial.compile_error or self.gain(trial.remedies) == _NO_GAIN or self._spoils_values(trial):
            return ()
        return trial.remedies

    def _spoils_values(self, trial: Trial) -> bool:
        """A setting that changes the lowering changes what is rounded, and which steps the user's exclusions name."""
        is_lowered_otherwise = trial.lowering.job.settings != self._base.lowering.job.settings
        if not is_lowered_otherwise or not self._base.partitioner.lowered.half:
            return False
        values = result(trial).values
        return values >= Values.DIFFER and values > result(self._base).values

    def result(self, remedies: Remedies) -> Result:
        return result(self.trial(remedies), Stage.PARTITION)

    def pruned(self, remedies: Remedies) -> Remedies:
        """The remedies, with the milder policy where that serves, and without those that the result does not need."""
        wanted = self.result(remedies)

        def serves(others: Iterable[Remedy]) -> bool:
            group = tuple(others)
            return self.gain(group) > _NO_GAIN and self.result(group) <= wanted

        milder = tuple(dict.fromkeys(_DEFAULT if remedy is _ALL else remedy for remedy in remedies))
        return tuple(fewest(milder if serves(milder) else remedies, serves))

    def advice(self, remedies: Remedies) -> Advice:
        plan = self.trial(remedies).plan
        before = crossing_bytes(self._base.plan)
        after = crossing_bytes(plan)
        saved = None if before is None or after is None else before - after
        steps = tuple(remedy.step for remedy in remedies)
        counts = plan.counts
        return Advice(steps, self._policy.name, counts.engines, counts.torch_segments, *self.gain(remedies), saved)

    def remedies(self, offers: list[Offer]) -> Iterator[Remedy]:
        """The changes worth trying. Where one of several serves, the first stays."""
        symptoms = of_cuts(self._base)
        if not symptoms.in_pytorch:
            return
        yield from (offer.remedy for offer in offers)
        yield from settings_for(symptoms)
        yield from _policies_for(symptoms.refused_at_any_depth)
        cured = {name for offer in offers for name in offer.cured}
        lacking = [node for node in symptoms.refused if node.name not in cured and _a_converter_is_the_remedy(node)]
        for target, _ in Counter(node.target for node in lacking).most_common(_CONVERTERS_TRIED):
            yield _converter([node for node in lacking if node.target is target])


def _policies_for(refused: list[Node]) -> list[Remedy]:
    if not location().has_policies:
        return []
    if policy_rules.has_resize(refused):
        return [_DEFAULT, _ALL]
    dtypes = {nodes.dtype(value) for node in refused for value in (node, *node.all_input_nodes)}
    if torch.uint8 in dtypes:
        return [_DEFAULT]
    return []


def _a_converter_is_the_remedy(node: Node) -> bool:
    only_writes = all(user.target is nodes.after_call for user in node.users)  # that takes a plugin
    is_a_type_it_lacks = nodes.is_complex(node) or any(tensor.dtype == "uint8" for tensor in nodes.tensors(node))
    has_a_policy = node.target in (*policy_rules.RESIZES, policy_rules.CAST)
    return not (only_writes or is_a_type_it_lacks or has_a_policy or has_own_remedy(node) or nodes.branches(node))


def _policy(name: str, cost: str) -> Remedy:
    step = Step(f"compile under the {name} policy", f'with splitcheck.policy("{name}"):', cost)
    return Remedy(step, Effort.POLICY, policy=NAMED[name])


def _converter(calls: list[Node]) -> Remedy:
    target = calls[0].target
    op = nodes.op_name(calls[0])
    if isinstance(target, torch._ops.OperatorBase):
        arguments = f"torch.ops.{op}"
    else:
        arguments = op.removeprefix("_")
    if any(map(has_dynamic_shapes, calls)):
        arguments += ", supports_dynamic_shapes=True"
    step = Step(f"write a converter for {op}", f"@dynamo_tensorrt_converter({arguments})", "depends on the converter")
    return Remedy(step, Effort.CONVERTER, assumed=frozenset([target]))


_DEFAULT = _policy("default", "uint8 stays exact; resizes get the weights of PyTorch's CUDA kernel")
_ALL = _policy("all", "uint8 stays exact; resizes may differ from PyTorch in the last bits")
