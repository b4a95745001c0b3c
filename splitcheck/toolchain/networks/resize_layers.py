"""One resize, computed from the TensorRT layers that a converter emits for it."""

from collections.abc import Callable

import numpy as np
import torch
from torch.fx import GraphModule

from splitcheck.core.policies import Policy
from splitcheck.graph import nodes
from splitcheck.graph.resize.weights import Array, Axis
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.upstream import location, upstream
from splitcheck.toolchain.networks.network import Network, why_no_networks
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, NotSimulated
from splitcheck.toolchain.patches import capture, probe
from splitcheck.toolchain.patches.policy import applied


def emitted_resize(call: nodes.ResizeCall, axes: tuple[Axis, Axis], policy: Policy) -> Callable[[Array], Array] | None:
    """The resize as its layers compute it, or None. It runs in float64, to show the weights and no order of sums."""
    if why_no_networks() or not location().has_policies:
        return None
    plane = (1, 1, *(axis.size_in for axis in axes))
    sizes = [axis.size_out for axis in axes]
    scales = [axis.scale for axis in axes]
    corners = axes[0].align_corners
    arguments: tuple[object, ...]
    if call.antialias:
        target = getattr(nodes.aten, f"_upsample_{call.mode}2d_aa").default
        arguments = (sizes, corners, *scales)
    else:
        target = getattr(nodes.aten, f"upsample_{call.mode}2d").vec
        arguments = (None, corners, scales) if all(scales) else (sizes, corners, None)
    module = GraphModule({}, probe.one_node(target, plane, torch.float32, *arguments).graph)
    settings = upstream("dynamo._settings").CompilationSettings(convert_antialiased_resize=True)
    with applied(policy), capture.registry_settings(settings):
        network = Network(Engine(module, [upstream().Input(plane, dtype=torch.float32, torch_tensor=None)], settings))

    def resize(image: Array) -> Array:
        held_as = HELD_AS | {"FLOAT": torch.float64}
        planes = [network.simulate(channel, held_as=held_as)[0].numpy() for channel in image.reshape(-1, *plane)]
        return np.reshape(planes, (*image.shape[:-2], *sizes))

    try:
        resize(np.zeros(plane))
    except NotSimulated:
        return None
    return None if network.failed else resize
