"""Opening a .pt2 file. `torch.export.load` needs the GPU it was saved on, copies the weights and trusts the file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram

from splitcheck.errors import SplitcheckError, brief, raise_if_out_of_resources
from splitcheck.graph import nodes, packages
from splitcheck.graph.archive import bounds, document, specs
from splitcheck.graph.archive.container import Container, open_container
from splitcheck.graph.archive.operators import check_operators
from splitcheck.graph.archive.stand_ins import stand_ins
from splitcheck.graph.archive.weights import has_absent_payloads, read_payloads
from splitcheck.graph.derived_sizes import mend_derived_sizes
from splitcheck.graph.moving import autograd_needs_a_gpu

if TYPE_CHECKING:
    from splitcheck.graph.execution.counterpart import Counterpart


@dataclass(frozen=True)
class Model:
    """A program whose graph names the devices that it was saved with, while its weights are on the host."""

    program: ExportedProgram
    container: Container | None = None
    stand_in_ops: tuple[str, ...] = ()
    stand_in_classes: tuple[str, ...] = ()
    path: Path | None = None
    reference: "Counterpart | None" = None
    """The model that was trained, where that is not this one."""

    @property
    def notes(self) -> tuple[str, ...]:
        notes = list(map(_stand_in_note, self.stand_in_ops))
        if self.stand_in_classes:
            notes.append(f"Read as plain tuples, which gives the same graph: {', '.join(self.stand_in_classes)}.")
        return tuple(notes)

    @property
    def lacks_weights(self) -> bool:
        if self.container:
            return has_absent_payloads(self.container)
        held = (*self.program.state_dict.values(), *self.program.constants.values())
        return any(isinstance(weight, torch.Tensor) and (weight.is_meta or is_fake(weight)) for weight in held)

    @property
    def guards(self) -> list[str]:
        """Python source that is never run."""
        if self.container:
            saved = self.container.read_json(f"models/{self.container.model}.json")
            return list(saved.get("guards_code") or ())
        return list(self.program._guards_code)

    def require_real_operators(self) -> None:
        if self.stand_in_ops:
            raise SplitcheckError(
                f"This command runs the model, and {self.stand_in_ops[0]} is not registered here. "
                f"{packages.source_of(self.stand_in_ops[0])}"
            )


def _stand_in_note(op: str) -> str:
    if op == packages.MODELOPT_QUANTIZER:
        return f"{op} needs nvidia-modelopt, which is not installed. The counts are those of a host that has it."
    return (
        f"{op} is not registered here, so a stand-in was made from the file's metadata. It counts as having no "
        "converter, and as writing to its arguments. Load the real operator and its converter with --import MODULE."
    )


@contextmanager
def open_model(path: Path, allow_pickle: bool = False) -> Iterator[Model]:
    with open_container(path) as container, ExitStack() as stack:
        try:
            model = _read(container, allow_pickle, stack)
        except SplitcheckError:
            raise
        except Exception as error:  # whatever torch raises on a graph that does not hold together
            raise_if_out_of_resources(error)
            raise bounds.damaged(f"its program does not load ({brief(error)})") from error
        yield replace(model, path=path)


def samples_member(container: Container) -> str | None:
    name = f"data/sample_inputs/{container.model}.pt"
    if name in container.members and container.members[name].file_size:
        return name
    return None


def _read(container: Container, allow_pickle: bool, stack: ExitStack) -> Model:
    saved = document.read_program(container.read_json(f"models/{container.model}.json"))
    missing = check_operators(saved)
    classes = specs.make_plain(saved)
    weights = read_payloads(container, "weights", allow_pickle)
    constants = read_payloads(container, "constants", allow_pickle)
    if _autograd_would_abort(saved):
        _without_gradients(saved.graph_module.graph)
        for weight in (*weights.values(), *constants.values()):
            if isinstance(weight, torch.Tensor):
                weight.requires_grad_(False)
    made = stack.enter_context(stand_ins(missing))
    program = ExportedProgramDeserializer().deserialize(saved, weights, constants)
    mend_derived_sizes(program)
    made.learn(program.graph_module)
    if samples_member(container):
        # The samples are a pickle and stay unread. Having any adds a guards node, which lowering sees.
        program._example_inputs = nodes.as_call(program, [nodes.value(node) for node in nodes.user_inputs(program)])
    return Model(program, container, tuple(target.removeprefix("torch.ops.") for target in missing), tuple(classes))


def _autograd_would_abort(saved: schema.ExportedProgram) -> bool:
    is_cuda_export = any(value.device.type == "cuda" for value in saved.graph_module.graph.tensor_values.values())
    return is_cuda_export and autograd_needs_a_gpu()


def _without_gradients(graph: schema.Graph) -> None:
    for tensor in graph.tensor_values.values():
        tensor.requires_grad = False
    for node in graph.nodes:
        for given in node.inputs:
            if given.arg.type == "as_graph":
                _without_gradients(given.arg.as_graph.graph)
