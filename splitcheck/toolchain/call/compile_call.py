"""What Torch-TensorRT is given. Lowering, shipping, `time` and the text that `fix` prints all come from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.copying import copy_program
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions, size_at
from splitcheck.graph.interface import dynamic_shapes
from splitcheck.graph.moving import FIRST_GPU, move_to_gpu
from splitcheck.toolchain.call.code import Invocation, Name
from splitcheck.toolchain.call.keywords import as_code
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install.settings import BARE_ENGINE, keywords_of
from splitcheck.toolchain.install.upstream import location, upstream


@dataclass(frozen=True, eq=False)
class CompileCall:
    program: ExportedProgram
    """As the file has it."""
    ranges: Ranges
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None
    """With "cuda", a CPU export is moved to the GPU first."""

    @property
    def moves_the_program(self) -> bool:
        return self.device == "cuda" and nodes.cuda_device(self.program.graph_module) is None

    @property
    def could_be_moved(self) -> bool:
        """Whether it is a CPU export for which no device has been chosen."""
        return self.device is None and nodes.cuda_device(self.program.graph_module) is None

    @property
    def gpu(self) -> torch.device:
        exported_on = nodes.cuda_device(self.program.graph_module)
        if exported_on:
            return torch.device("cuda", exported_on.index or 0)
        return FIRST_GPU

    def own_program(self) -> ExportedProgram:
        """A copy, as the call is given it."""
        program = copy_program(self.program)
        if self.moves_the_program:
            move_to_gpu(program)
        return program

    def compile(self) -> Invocation:
        return self._invocation("compile", self.inputs())

    def bare_engine(self) -> Invocation:
        """That function takes the ranges from its inputs alone, so it is given those that `compile()` would use."""
        return self._invocation(BARE_ENGINE, self.inputs(as_bare_engine=True))

    @property
    def retracing_freezes_sizes(self) -> bool:
        """Before 2.11, `save` cannot be told of dynamic sizes, and traces the model at one."""
        return bool(dynamic_dimensions(self.program)) and "dynamic_shapes" not in keywords_of("save", location())

    def save(self, file: Any, retrace: bool) -> Invocation:
        args, kwargs = nodes.as_call(self.program, list(map(self._zeros, nodes.user_inputs(self.program))))
        keywords = {"arg_inputs": args, "kwarg_inputs": kwargs, "retrace": retrace}
        shapes = dynamic_shapes(self.program, self._dim) if retrace else None
        if shapes:
            keywords["dynamic_shapes"] = shapes
        return Invocation("torch_tensorrt.save", (Name("compiled"), file), keywords)

    def inputs(self, as_bare_engine: bool = False) -> list[Any]:
        """One for each flat input. With no range among them, `compile()` takes those of the export."""
        return [self._input(node, as_bare_engine) for node in nodes.user_inputs(self.program)]

    def _invocation(self, function: str, inputs: list[Any]) -> Invocation:
        """Each function silently ignores a setting that it lacks, so it is given none."""
        args, kwargs = nodes.as_call(self.program, inputs)
        keywords: dict[str, Any] = {"arg_inputs": list(args)}
        if kwargs:
            keywords["kwarg_inputs"] = kwargs
        keywords["device"] = Invocation("torch_tensorrt.Device", kwargs={"gpu_id": self.gpu.index})
        known = keywords_of(function, location())
        keywords |= as_code({name: value for name, value in self.settings.items() if name in known})
        return Invocation(f"torch_tensorrt.dynamo.{function}", (Name("program"),), keywords)

    def _input(self, node: Node, as_bare_engine: bool) -> Any:
        """A description, and no sample: some releases refuse a sample whose strides are unusual."""
        value = nodes.value(node)
        if not isinstance(value, torch.Tensor):
            if isinstance(value, str):
                return None
            return size_at(value, {})
        dtype = value.dtype.to_real() if value.is_complex() else value.dtype
        if upstream().dtype.try_from(dtype) is None:  # only PyTorch can read it, and that needs no description
            return None
        shapes = {"shape": [size_at(size, {}) for size in value.shape]}
        if self.ranges.is_given_for(node) or (as_bare_engine and nodes.dynamic_sizes(node)):
            shapes = self.ranges.profile(node, as_bare_engine)
        pair = [2] if value.is_complex() else []
        keywords = {name: [*shape, *pair] for name, shape in shapes.items()} | {"dtype": Name(str(dtype))}
        return Invocation("torch_tensorrt.Input", kwargs=keywords, here={"torch_tensor": None})

    def _zeros(self, node: Node) -> Any:
        value = nodes.value(node)
        if not isinstance(value, torch.Tensor):
            return size_at(value, {})
        shape = [size_at(size, {}) for size in value.shape]
        device = self.gpu if self.moves_the_program else value.device
        keywords = {"dtype": Name(str(value.dtype)), "device": str(device)}
        return Invocation("torch.zeros", (shape,), keywords, here={"device": "cpu"})

    def _dim(self, dimension: Dimension) -> Invocation:
        return Invocation("torch.export.Dim.DYNAMIC", kwargs={"min": dimension.lowest, "max": dimension.highest})
