"""What the models share: inputs, preprocessing, and weights that give values of a usual size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torchvision.transforms import v2

BICUBIC = v2.InterpolationMode.BICUBIC
BATCH = {0: Dim("batch", min=1, max=8)}


class Wrapped(nn.Module):
    def __init__(self, net: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.net = net
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.net, *inputs)


@torch.no_grad()
def export(net: nn.Module, call: Callable[..., Any], *inputs: torch.Tensor, dynamic: Any = None) -> ExportedProgram:
    model = Wrapped(net, call).eval()
    _calibrate(model, inputs)
    return torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if dynamic else None)


def _calibrate(model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    """With its initial statistics, a batch norm lets values die out or grow. A trained one does not."""

    def scale_to_the_input(norm: nn.Module, given: tuple[torch.Tensor, ...]) -> None:
        norm.get_buffer("running_var").fill_(float(given[0].float().square().mean()) or 1)

    norms = [module for module in model.modules() if getattr(module, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(scale_to_the_input) for norm in norms]
    if hooks:
        model(*inputs)
    for hook in hooks:
        hook.remove()


def forward(net: nn.Module, *inputs: torch.Tensor) -> Any:
    return net(*inputs)


def hidden_state(net: nn.Module, *inputs: torch.Tensor) -> Any:
    return net(*inputs).last_hidden_state


def logits(net: nn.Module, *inputs: torch.Tensor) -> Any:
    return net(*inputs).logits


def picture(step: int, most: int = 8) -> dict[int, Any]:
    """A dynamic height and width, each a multiple of `step`."""
    return {2: step * Dim("rows", min=2, max=most), 3: step * Dim("columns", min=2, max=most)}


def transformer(**changes: Any) -> dict[str, Any]:
    """The keywords of a small Hugging Face transformer."""
    return {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128} | changes


def frames(*shape: int) -> torch.Tensor:
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(0, 1000, shape)


def preprocess(size: int, crop: int, mode: Any = v2.InterpolationMode.BILINEAR, float_first: bool = True) -> nn.Module:
    """On the CPU, torchvision resizes uint8 with an integer kernel, unless the frames are made float first."""
    steps = [v2.Resize(size, mode), v2.CenterCrop(crop)]
    steps.insert(0 if float_first else 2, v2.ToDtype(torch.float32, scale=True))
    return v2.Compose([*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
