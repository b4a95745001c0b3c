"""The pictures that resizes are compared on: seeded bytes, or the user's images and tensors."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from splitcheck.core.libraries import if_installed
from splitcheck.errors import SplitcheckError, UsageError, brief
from splitcheck.graph.execution.sample_files import read_entries
from splitcheck.graph.resize.weights import Array

MAX_PIXELS = 1 << 27  # four 8K frames


def pictures(files: tuple[Path, ...], height: int, width: int, seed: int) -> Array:
    """float32 planes of this size. A picture of another size is scaled to it, and rounded if it had whole levels."""
    if not files:
        return np.random.default_rng(seed).integers(0, 256, (3, height, width)).astype(np.float32)
    planes = []
    for tensor in (tensor for file in files for tensor in _read(file)):
        plane = tensor.detach().reshape(1, -1, *tensor.shape[-2:]).float()
        if plane.shape[-2:] != (height, width):
            plane = interpolate(plane, (height, width), mode="bilinear", antialias=True)
        planes.append(plane[0] if tensor.is_floating_point() else plane[0].round())
    return torch.cat(planes).numpy()


def _read(file: Path) -> list[torch.Tensor]:
    if file.suffix.lower() in (".npy", ".npz", ".pt", ".pth"):
        tensors = [entry.value for entry in read_entries(file) if isinstance(entry.value, torch.Tensor)]
        if not tensors or not all(x.ndim >= 2 and x.numel() and x.float().isfinite().all() for x in tensors):
            raise UsageError(f"{file} must hold finite tensors whose last two dimensions are height and width.")
        return [x.movedim(-1, -3) if x.ndim > 2 and x.shape[-1] <= 4 < x.shape[-3] else x for x in tensors]
    if not if_installed("PIL.Image"):
        raise SplitcheckError(f"Reading {file} needs Pillow: pip install 'splitcheck[images]'.")
    from PIL import Image

    try:
        with Image.open(file) as image:
            return [torch.from_numpy(np.array(image.convert("RGB"))).movedim(-1, 0)]
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(
            f"Cannot read the image {file} ({brief(error)}). Give a PNG, a JPEG, a .npy or a .pt file."
        ) from error
