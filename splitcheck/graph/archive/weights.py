"""Weights and constants as host tensors mapped from the file, whatever device they were saved on."""

import io
import math
import mmap
import pickle
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import deserialize_scalar_type

from splitcheck.errors import SplitcheckError
from splitcheck.graph.archive import bounds, document
from splitcheck.graph.archive.container import Container


def config_member(container: Container, kind: str) -> str:
    return f"data/{kind}/{container.model}_{kind}_config.json"


def read_payloads(container: Container, kind: str, allow_pickle: bool) -> dict[str, Any]:
    """The archive's tensors of one `kind`, "weights" or "constants", by name."""
    if (legacy := f"data/{kind}/{container.model}.pt") in container.members:
        _need_pickle(f"Its {kind} are in the layout of torch 2.8", allow_pickle)
        return dict(_unpickle(container, legacy))
    config = document.read(schema.PayloadConfig, container.read_json(config_member(container, kind))).config
    storages: dict[str, torch.UntypedStorage] = {}
    payloads = {}
    for name, payload in config.items():
        member = f"data/{kind}/{payload.path_name}"
        if payload.use_pickle or payload.tensor_meta is None:
            _need_pickle(f"{name[:80]!r} is not a plain tensor (torchao, for one, makes such weights)", allow_pickle)
            payloads[name] = _unpickle(container, member)
            continue
        meta = payload.tensor_meta
        dtype = deserialize_scalar_type(meta.dtype)
        sizes = [size.as_int for size in meta.sizes]
        strides = [stride.as_int for stride in meta.strides]
        reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        if math.prod(sizes):
            needed = (meta.storage_offset.as_int + reach + 1) * dtype.itemsize
        else:
            needed = 0
        if member not in storages or not container.members[member].file_size:
            # Fake or meta weights of any size share an empty member. Untouched zero pages cost no memory.
            data = container.map(member) or mmap.mmap(-1, max(needed, 1), access=mmap.ACCESS_COPY)
            storages[member] = torch.frombuffer(data, dtype=torch.uint8).untyped_storage()
        if needed > storages[member].nbytes():
            raise bounds.damaged(f"the data of {name[:80]!r} is cut short")
        tensor = torch.empty(0, dtype=dtype).set_(storages[member], meta.storage_offset.as_int, sizes, strides)
        if payload.is_param:
            payloads[name] = torch.nn.Parameter(tensor, meta.requires_grad)
        else:
            payloads[name] = tensor
    return payloads


def _need_pickle(cause: str, allow_pickle: bool) -> None:
    if not allow_pickle:
        raise SplitcheckError(
            f"{cause}, so the file cannot be read without pickle, which can run code. "
            "If you trust the file, pass --allow-pickle."
        )


def _unpickle(container: Container, member: str) -> Any:
    data = container.read(member)
    if "/custom_obj_" in member:
        return torch._C._pickle_load_obj(data)
    try:
        if "/opaque_obj_" in member:
            return pickle.loads(data)
        if not data:
            return {}
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
    except ModuleNotFoundError as error:
        raise SplitcheckError(
            f"The weights hold objects from the package '{error.name}', which is not installed. Install it."
        ) from error


def has_absent_payloads(container: Container) -> bool:
    """Whether a tensor has no data in the file, as after an export with fake or meta weights."""
    for kind in ("weights", "constants"):
        if config_member(container, kind) not in container.members:
            continue
        config = document.read(schema.PayloadConfig, container.read_json(config_member(container, kind))).config
        for payload in config.values():
            has_values = payload.tensor_meta and all(size.as_int for size in payload.tensor_meta.sizes)
            if has_values and not container.members[f"data/{kind}/{payload.path_name}"].file_size:
                return True
    return False
