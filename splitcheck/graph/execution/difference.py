"""How far two sets of outputs are apart."""

import math
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from splitcheck.report import Difference


def difference(expected: Any, actual: Any) -> Difference:
    ours, theirs = (
        [
            torch.as_tensor(leaf).detach().cpu()
            for leaf in tree_leaves(each)
            if isinstance(leaf, torch.Tensor | int | float)
        ]
        for each in (expected, actual)
    )
    if [each.shape for each in ours] != [each.shape for each in theirs]:
        return Difference(False, None)
    pairs = list(zip(ours, theirs, strict=True))
    error = max((largest_error(a, b) for a, b in pairs), default=0.0)
    levels = [(a, b) for a, b in pairs if a.dtype == torch.uint8 and a.numel()]
    flips = sum(int((a != b).sum()) for a, b in levels) / sum(a.numel() for a, _ in levels) if levels else None
    identical = all(a.dtype == b.dtype and torch.equal(_bits(a), _bits(b)) for a, b in pairs)
    return Difference(identical, error if math.isfinite(error) else None, flips)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def largest_error(a: torch.Tensor, b: torch.Tensor) -> float:
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    a, b = a.to(wide), b.to(wide)
    differing = (a - b).abs()[(a != b) & ~(a.isnan() & b.isnan())]
    return float(differing.nan_to_num(math.inf, math.inf).max()) if differing.numel() else 0.0
