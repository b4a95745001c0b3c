"""Following, through a run, which values of a tensor were joined or masked into it.

One norm over boxes and scores, or over logits and their mask, is ruled by the larger. So each is judged by itself.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from splitcheck.graph import nodes, operator_kinds
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import dense_tensors

_MERGES = operator_kinds.JOINS | nodes.packets(
    "concatenate hstack vstack column_stack where masked_fill masked_fill_ masked_scatter masked_scatter_ pad "
    "constant_pad_nd copy copy_ fill_ index_put index_put_ index_copy index_copy_ index_fill index_fill_ scatter "
    "scatter_ slice_scatter select_scatter"
)
_KEEP_PLACES = nodes.CASTS | nodes.packets("softmax _softmax log_softmax _log_softmax dropout")
_DATA_ARGUMENTS = ("self", "input", "tensors", "other", "src", "source", "values", "value")
_LABEL = torch.int16
_MOST_SOURCES = 2**12


class Pieces:
    """Gives each value a label, which stands for the node that it was taken from.

    Labels belong to memory, so that views and writes in place need no rule.
    """

    def __init__(self) -> None:
        self.sources: list[Node | None] = [None]
        """By label. 0 stands for a constant."""
        self._labels = WeakIdKeyDictionary()

    def labels_of(self, tensor: Any) -> Tensor | None:
        """None for a tensor that is of one piece."""
        if not isinstance(tensor, Tensor) or not dense_tensors(tensor):
            return None
        labels: Tensor | None = self._labels.get(tensor.untyped_storage())
        if labels is None or len(labels) != _capacity(tensor):  # `view(dtype)` counts otherwise
            return None
        return labels.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def follow(self, call: Call, result: Any) -> None:
        if not isinstance(result, Tensor) or not dense_tensors(result) or not result.numel():
            return
        if nodes.packet(call.node) in _MERGES:
            self._merge(call, result)
            return
        is_pointwise = operator_kinds.is_pointwise(call.node)
        data = call.args if is_pointwise else call.args[:1]
        labelled = [labels for value in tree_leaves(data) if (labels := self.labels_of(value)) is not None]
        if not labelled or self.labels_of(result) is not None or call.target is nodes.aten.view.dtype:
            return
        if is_pointwise or nodes.packet(call.node) in _KEEP_PLACES:
            self._store(result, labelled[0])
        elif call.target is nodes.aten.view.default:  # it has copied, since the CPU laid its input out otherwise
            self._store(result, labelled[0].reshape(result.shape))
        elif operator_kinds.is_move(call.node) and isinstance(call.args[0], Tensor):
            self._store(result, call.target(labelled[0], *call.args[1:], **call.kwargs))

    def _merge(self, call: Call, result: Tensor) -> None:
        """Runs the operator on labels in place of its data."""
        given = nodes.by_name(call.node, call.args, call.kwargs)
        only_places_values = not given.get("accumulate") and not given.get("reduce")
        if not only_places_values or given.get("mode", "constant") != "constant":
            return
        if nodes.writes_in_place(call.node) and self.labels_of(result) is None:
            self._labels[result.untyped_storage()] = self._filled(call.node.args[0], (_capacity(result),))
        sources = nodes.by_name(call.node, call.node.args, call.node.kwargs)
        for name in _DATA_ARGUMENTS:
            if name in given:
                given[name] = self._as_labels(given[name], sources[name])
        names = list(given)
        positional = [given[name] for name in names[: len(call.args)]]
        labels = call.target(*positional, **{name: given[name] for name in names[len(call.args) :]})
        if not nodes.writes_in_place(call.node):
            self._store(result, labels)

    def _as_labels(self, value: Any, source: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._as_labels, value, source))
        if not isinstance(value, Tensor):
            return None if value is None else 0
        labels = self.labels_of(value)
        if labels is None:
            return self._filled(source, value.shape)
        return labels

    def _filled(self, source: Any, shape: Any) -> Tensor:
        if len(self.sources) < _MOST_SOURCES:
            self.sources.append(source)
        return torch.full(shape, len(self.sources) - 1, dtype=_LABEL)

    def _store(self, tensor: Tensor, labels: Tensor) -> None:
        self._labels[tensor.untyped_storage()] = torch.zeros(_capacity(tensor), dtype=_LABEL)
        own = self.labels_of(tensor)
        assert own is not None
        own.copy_(labels)


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()
