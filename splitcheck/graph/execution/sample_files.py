"""Files of inputs: reading them with no code run, and writing those that the Python API is given in memory."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch.utils._pytree import MappingKey, tree_any_only, tree_flatten_with_path, tree_map_only

from splitcheck.core import files
from splitcheck.errors import UsageError, raise_if_out_of_resources

_BATCH_CLASSES = (
    "transformers.tokenization_utils_base.BatchEncoding",
    "transformers.feature_extraction_utils.BatchFeature",
    "transformers.image_processing_base.BatchFeature",
    "transformers.image_processing_utils.BatchFeature",
    "collections.UserDict",
)
_HOW_TO_SAVE = "torch.save({'NAME': tensor, ...}, 'sample.pt')"
_NOT_SAMPLES = {
    rb"version https://git-lfs": "is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`",
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avif|hei)": (
        f"is a picture. Prepare it as your model expects, and save the tensors: {_HOW_TO_SAVE}"
    ),
    rb"RIFF|fLaC|OggS|ID3|....ftyp": (
        f"is sound or video. Prepare it as your model expects, and save the tensors: {_HOW_TO_SAVE}"
    ),
    rb"\x80[\x02-\x05]|\([dl]p0\n": (
        f"is a pickle, and reading that could run code. Save its tensors with torch: {_HOW_TO_SAVE}"
    ),
    rb"\x93NUMPY.*'\|O'": f"is an array of objects, and reading that could run code. Save its tensors: {_HOW_TO_SAVE}",
    rb"\Z": f"is empty. Save a sample in it: {_HOW_TO_SAVE}",
}
"""What people give in place of a sample, by how the file starts."""
_NO_VALUES = "has a meta tensor, which holds no values. Give tensors with real ones."


class Entry(NamedTuple):
    """One value of a file: a tensor, a number, a string or None."""

    keys: tuple[str, ...]
    """Its keys and positions, from the first key on. Empty for a value that the file gives by position."""
    value: Any

    @property
    def name(self) -> str:
        return ".".join(self.keys)


class _Batch:
    """Is unpickled in place of what a tokenizer or an image processor returns."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.data = dict(state["data"])


class _Skipped:
    """Is unpickled in place of a tokenizer's record of offsets."""

    def __setstate__(self, state: object) -> None:
        pass


def as_sample_files(samples: Any, folder: Path) -> Iterator[str]:
    """The path of each sample. A call in memory is written to the folder, so that a worker can read it too."""
    for number, sample in enumerate(_each_sample(samples)):
        if isinstance(sample, str | os.PathLike):
            yield os.fspath(sample)
            continue
        path = folder / f"inputs[{number}]"
        data = io.BytesIO()  # torch's writer aborts the process where a disk is full
        if _has_meta_tensor(sample):
            raise UsageError(f"{path.name} {_NO_VALUES}")
        torch.save(tree_map_only(torch.Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), sample), data)
        with files.replacing(path) as scratch:
            scratch.write_bytes(data.getbuffer())
        yield str(path)


def _each_sample(samples: Any) -> Iterable[Any]:
    if samples is None:
        return []
    if isinstance(samples, tuple) and all(isinstance(sample, str | os.PathLike) for sample in samples):
        return samples
    is_one = isinstance(samples, str | tuple | Mapping | torch.Tensor | np.ndarray) or not isinstance(samples, Iterable)
    return [samples] if is_one else samples


def read_entries(path: Path) -> list[Entry]:
    """The values of a .npy, .npz, .safetensors or torch.save file, in its order."""
    try:
        leaves, _ = tree_flatten_with_path(_contents(path))
        entries = [Entry(_keys(keys), _plain(leaf)) for keys, leaf in leaves]
    except Exception as error:
        raise_if_out_of_resources(error)
        raise UsageError(f"{path} {_why_unread(path, error)}.") from error
    if _has_meta_tensor(entries):
        raise UsageError(f"{path} {_NO_VALUES}")
    return entries


def keeps_order(path: Path) -> bool:
    """safetensors sorts what it is given."""
    return path.suffix.lower() != ".safetensors"


def _has_meta_tensor(values: Any) -> bool:
    return tree_any_only(torch.Tensor, lambda tensor: tensor.is_meta, values)


def _contents(path: Path) -> Any:
    match path.suffix.lower():
        case ".npy" | ".npz":
            return _numpy_arrays(path)
        case ".safetensors":
            return safetensors.torch.load(path.read_bytes())
    return _torch_objects(path)


def _numpy_arrays(path: Path) -> Any:
    loaded = np.load(path)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        positional = [name for name in loaded if re.fullmatch(r"arr_\d+", name)]
        return [loaded[name] for name in positional], {name: loaded[name] for name in loaded if name not in positional}


def _torch_objects(path: Path) -> Any:
    allowed = [entry for entry in _harmless_classes() if entry not in torch.serialization.get_safe_globals()]
    with torch.serialization.safe_globals(allowed):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    return tree_map_only(_Batch, lambda batch: batch.data, loaded)


def _harmless_classes() -> list[Any]:
    """NumPy's arrays of numbers, under the names that both its major versions give them, and our own stand-ins."""
    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]]
    modules = ("numpy.core.multiarray", "numpy._core.multiarray")
    number_types = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
    return [
        *((builder, f"{module}.{builder.__name__}") for builder in builders for module in modules),
        *(np.ndarray, np.dtype, *number_types),
        *((_Batch, name) for name in _BATCH_CLASSES),
        (_Skipped, "tokenizers.Encoding"),
    ]


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, np.generic):
        return leaf.item()
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
        return torch.from_numpy(leaf.astype(leaf.dtype.newbyteorder("="), order="C"))
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to_dense()
    return leaf


def _keys(path: tuple[Any, ...]) -> tuple[str, ...]:
    first = next((index for index, key in enumerate(path) if isinstance(key, MappingKey)), len(path))
    return tuple(str(key.key if isinstance(key, MappingKey) else key.idx) for key in path[first:])


def _why_unread(path: Path, error: Exception) -> str:
    """The libraries' own messages are left out, since they advise switching their safety off."""
    if refused := re.search(r"Unsupported global: GLOBAL (\S+)", str(error)):
        return (
            f"holds an object of the class {refused[1]}, and reading that could run code. "
            f"Save its tensors in a plain dict: {_HOW_TO_SAVE}"
        )
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as unreadable:
        return f"cannot be read: {unreadable.strerror}"
    for signature, what in _NOT_SAMPLES.items():
        if re.match(signature, start, re.DOTALL):
            return what
    return f"is damaged, or is no file of tensors from torch, NumPy or safetensors. Save a sample with {_HOW_TO_SAVE}"
