"""`--ship-as`: whether the compiled model can be saved and loaded, or made one bare engine."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from torch.export.graph_signature import InputKind

from splitcheck.core.jobs import ROUTES, Route
from splitcheck.errors import brief
from splitcheck.graph import interface, nodes
from splitcheck.report import Counts, Shipping, WayOut
from splitcheck.stages.remedies.cures import way_out
from splitcheck.stages.remedies.remedy import NO_COST
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import Symptoms
from splitcheck.toolchain.blame import NEEDS_A_GPU, require_upstreams
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import BARE_ENGINE, keywords_of
from splitcheck.toolchain.install.upstream import has, location
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.shipping import Shipper, why_not_saved_here, written_by_engines

_BARE_MODULE = "with require_full_compilation, compile() returns a bare engine module, which save() refuses"
_NO_AUTOCAST = (
    "the function that makes a bare engine ignores enable_autocast, and says nothing. `splitcheck fix --precision` "
    "writes the casts into the file instead"
)
_FROZEN = "before 2.11, save() traces the model at one size, and the file takes no other. Upgrade Torch-TensorRT"
_PLAIN_WORDS = {
    "Input model is of type nn.Module": _BARE_MODULE,
    "Not all inputs provided are torch.Tensor": "save() takes only tensors as positional inputs",
    "cannot express the write-back": "a bare engine can update only a cache of keys and values in place, and this "
    "model writes to a buffer in another way",
}


def shipping(trial: Trial, route: Route) -> Shipping:
    return with_ways_to_ship(ship(trial, route), trial)


def with_ways_to_ship(found: Shipping, trial: Trial) -> Shipping:
    """The verdict on a route, with each way out that works when it is tried: a setting, or else another route."""
    if found.verdict != "fails" or trial.compile_error:
        return found
    route = cast(Route, found.route)
    ways_out = list(map(way_out, shipping_cures(trial, route)))
    return replace(found, ways_out=tuple(ways_out or _another_route(trial, route)))


def _another_route(trial: Trial, failed: Route) -> list[WayOut]:
    for route in ROUTES:
        if route != failed and ship(trial, route).verdict == "works":
            counts = Counts(1, 0) if route == "engine" else trial.plan.counts
            return [WayOut(f"--ship-as {route}", NO_COST, counts.engines, counts.torch_segments)]
    return []


def shipping_cures(trial: Trial, route: Route) -> Iterator[Trial]:
    """The trial with each setting that makes it ship. These may overrule the user's, who asked for the route too."""
    for remedy in settings_for(Symptoms(trial, route=route)):
        changed = trial.search.apply((*trial.remedies, remedy), trial.scenario.policy)
        if changed.settings != trial.settings and ship(changed, route).verdict == "works":
            yield changed


def ship(trial: Trial, route: Route) -> Shipping:
    if route == "saved" and trial.call.retracing_freezes_sizes:
        return Shipping(route, "fails", _FROZEN)
    why_not = why_no_networks() if route == "engine" else why_not_saved_here()
    if why_not:
        return Shipping(route, "unchecked", why_not)
    if route == "engine" and trial.uses_autocast and "enable_autocast" not in keywords_of(BARE_ENGINE, location()):
        return Shipping(route, "fails", _NO_AUTOCAST)
    call = trial.call
    if route == "engine":
        trial = trial.bare_engine
    if trial.compile_error and (route != "engine" or trial.refusal or trial.conversion.failures):
        return Shipping(route, "fails", f"it does not compile: {trial.compile_error}")
    if trial.conversion.unchecked:
        node, why = next(iter(trial.conversion.unchecked.items()))
        return Shipping(route, "unchecked", f"the conversion of {nodes.op_name(node)} is unchecked: {why}")
    shipper = Shipper(call, trial.partitioner, trial.scenario)
    try:
        if route == "engine":
            return _as_engine(shipper, trial)
        return _as_file(shipper, trial, route)
    except Exception as error:
        return _failure(error, trial, route)


def _as_file(shipper: Shipper, trial: Trial, route: Route) -> Shipping:
    program = trial.lowering.program
    with shipper.saved(retrace=route == "saved") as loaded:
        state = {*interface.written(loaded), *written_by_engines(loaded)}
        lost = "; ".join(interface.losses(program, loaded, state, bool(trial.lowering.job.ranges)))
        message = "the file loads, with the model's inputs, outputs, dynamic sizes and state"
        if interface.is_wrapped(program, loaded):
            message += ". Its one output comes in a tuple"
    if lost:
        return Shipping(route, "fails", f"the file loads, but {lost}")
    return Shipping(route, "works", message)


def _as_engine(shipper: Shipper, trial: Trial) -> Shipping:
    bindings = tuple(shipper.bare_engine())
    program = trial.lowering.program
    is_lifted = trial.settings.get("lift_mutable_buffers")
    lost = [name for name, kind in interface.written(program).items() if kind == InputKind.USER_INPUT or not is_lifted]
    if lost:
        message = f"the model writes to {', '.join(lost)}. The engine does not, and Torch-TensorRT says nothing of it"
        if has(Hook.LIFTED_BUFFERS) and not is_lifted:
            message += ". lift_mutable_buffers=True keeps a cache of keys and values, and no other state"
        return Shipping("engine", "fails", message, bindings=bindings)
    outputs = sum(binding.direction == "output" for binding in bindings)
    wanted = program.call_spec.out_spec.num_leaves
    if outputs < wanted:
        return Shipping("engine", "fails", f"it has {outputs} of the model's {wanted} outputs", bindings=bindings)
    return Shipping("engine", "works", "the whole model is one network", bindings=bindings)


def _failure(error: Exception, trial: Trial, route: Route) -> Shipping:
    require_upstreams(error, or_torchs=True)
    if route == "engine" and isinstance(error.__cause__, Exception):
        cause = error.__cause__
    else:
        cause = error
    if re.search(NEEDS_A_GPU, str(cause)):
        return Shipping(route, "unchecked", f"it needs a GPU ({brief(cause)})")
    if route == "engine" and (left := trial.plan.ops(engine=False)):
        return Shipping(route, "fails", f"{nodes.op_name(left[0])} cannot be in an engine, and there is no PyTorch")
    plain = next((text for said, text in _PLAIN_WORDS.items() if said in str(cause)), None)
    if None in trial.lowering.program.graph.output_node().args[0]:
        plain = plain or f"the model returns None, which this route cannot ({brief(cause)})"
    return Shipping(route, "fails", plain or f"Torch-TensorRT raises {brief(cause)}")


def unsaveable(trial: Trial) -> Iterator[str]:
    """A note for an audit that does not ship."""
    is_whole = trial.settings.get("require_full_compilation") and not trial.plan.compile_error
    if is_whole and not trial.lowering.job.ship_as and not trial.partitioner.lowered.buffers:
        with trial.partitioner.compiled(trial.scenario) as compiled:
            if isinstance(compiled, Engine):
                yield f"Caution: {_BARE_MODULE}. To save the model, leave it out, and gate on --max-torch-segments 0."
