from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_uninitialised
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    if not is_uninitialised(node):
        return None
    like = node.args[0] if nodes.packet(node) is aten.empty_like else None
    return Form(_zeros, (like, nodes.arguments(node).get("size"), nodes.dtype(node)))


def _zeros(like: Tensor | None, size: Any, dtype: torch.dtype) -> Tensor:
    return torch.zeros(size if like is None else like.shape, dtype=dtype)


RULE = Rule(
    "empty",
    "zeros",
    "Torch-TensorRT refuses most uses of `torch.empty`. A model fills it before it reads it, so zeros serve.",
    EXACT,
    _offer,
)
