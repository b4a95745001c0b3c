"""Writing a copy of an archive with another graph.

Every other member is copied as it is, so the weights, devices, sample inputs and output classes stay the author's.
"""

import json
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import GraphModuleSerializer, _to_json_bytes, serialize_tensor_meta
from torch.export import ExportedProgram

from splitcheck.core import overwrite, stored_recipe
from splitcheck.core.stored_recipe import StoredRecipe
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.container import Container
from splitcheck.graph.archive.load import Model
from splitcheck.graph.archive.weights import config_member

_WRITER_OWNS = (".data/version", ".data/serialization_id", "byteorder", "version")


def save_with_graph(model: Model, program: ExportedProgram | None, recipe: StoredRecipe, path: Path) -> None:
    """Copies the model's file with the program's graph and the recipe in it. With no program, the graph is kept."""
    container = model.container
    assert container is not None
    changed = _changed_members(container, model.program, program) if program else {}
    changed[overwrite.FIX_MARK] = b"written by splitcheck fix"
    changed[stored_recipe.MEMBER] = recipe.as_bytes()
    with path.open("wb") as file:
        sink = _Sink(file)
        writer: Any = torch._C.PyTorchFileWriter(cast(IO[bytes], sink))
        try:
            for name in dict.fromkeys([*container.members, *changed]):
                if name not in _WRITER_OWNS and sink.error is None:
                    data = changed[name] if name in changed else container.read(name)
                    writer.write_record(name, data, len(data))
        finally:
            writer.write_end_of_file()
    if sink.error:
        raise sink.error


class _Sink:
    """torch's writer aborts the process if a write fails, or if its file closes first. So errors wait here."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            self.error = error


def _changed_members(container: Container, original: ExportedProgram, program: ExportedProgram) -> dict[str, bytes]:
    graph_member = f"models/{container.model}.json"
    constants_member = config_member(container, "constants")
    if constants_member not in container.members:
        raise SplitcheckError(
            "The file is in the layout of torch 2.8, which cannot be rewritten. Export it with a newer torch."
        )
    document = container.read_json(graph_member)
    constants = container.read_json(constants_member)
    serializer = GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    serialized = serializer.serialize(program.graph_module)
    document["graph_module"] |= {"graph": _plain(serialized.graph), "signature": _plain(serialized.signature)}
    members = {}
    targets = program.graph_signature.inputs_to_lifted_tensor_constants
    for node in program.graph.find_nodes(op="placeholder"):
        if (name := targets.get(node.name)) and name not in original.constants:
            payload = schema.PayloadMeta(f"tensor_{name}", False, False, serialize_tensor_meta(nodes.value(node)))
            constants["config"][name] = _plain(payload)
            members[f"data/constants/{payload.path_name}"] = _bytes(program.constants[name])
    return members | {graph_member: json.dumps(document).encode(), constants_member: json.dumps(constants).encode()}


def _plain(value: Any) -> Any:
    return json.loads(_to_json_bytes(value))


def _bytes(tensor: Any) -> bytes:
    return bytes(tensor.flatten().view(torch.uint8).numpy().tobytes())
