"""What INT8 and FP8 cost pretrained models, however they are calibrated: python -m benchmarks.quantised [NAME ...]

It needs nvidia-modelopt. Each figure is the largest relative error on one held-out sample, in plain PyTorch. The photos
are scikit-image's. The limits of `verify` for quantised models are chosen from this table.
"""

import copy
import sys
from collections.abc import Callable

import modelopt.torch.quantization as mtq
import timm
import torch
import torch.nn.functional as F
import transformers
from skimage import data
from torch import Tensor, nn

CONFIGS = {"INT8": mtq.INT8_DEFAULT_CFG, "FP8": mtq.FP8_DEFAULT_CFG}
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
SPREAD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
CALIBRATING = ("astronaut", "coffee", "hubble_deep_field", "immunohistochemistry")
HELD_OUT = ("chelsea", "rocket")


class Field(nn.Module):
    def __init__(self, net: nn.Module, name: str) -> None:
        super().__init__()
        self.net = net
        self.name = name

    def forward(self, pixels: Tensor) -> Tensor:
        return getattr(self.net(pixels), self.name)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    "ResNet-50": lambda: Field(
        transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), "logits"
    ),
    "ViT-B/16": lambda: Field(
        transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"), "logits"
    ),
    "DETR": lambda: Field(transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), "logits"),
    "DINOv2-small": lambda: Field(transformers.AutoModel.from_pretrained("facebook/dinov2-small"), "pooler_output"),
}


def photo(name: str) -> Tensor:
    """From 0 to 1."""
    pixels = torch.from_numpy(getattr(data, name)()).permute(2, 0, 1)[None] / 255
    return F.interpolate(pixels, (224, 224), mode="bilinear", antialias=True).contiguous()


def calibrations() -> dict[str, Tensor]:
    photos = torch.cat([photo(name) for name in CALIBRATING])
    return {
        "photos": (photos - MEAN) / SPREAD,
        "a grey frame": (torch.full((1, 3, 224, 224), 0.5) - MEAN) / SPREAD,
        "photos from 0 to 255": photos[:1] * 255,
    }


@torch.no_grad()
def errors(net: nn.Module) -> list[float]:
    samples = torch.cat([(photo(name) - MEAN) / SPREAD for name in HELD_OUT])
    expected = net(samples).flatten(1)
    found = []
    for config in CONFIGS.values():
        for frames in calibrations().values():
            quantised = mtq.quantize(copy.deepcopy(net), config, lambda model, frames=frames: model(frames))
            difference = quantised(samples).flatten(1) - expected
            found.append(float((difference.norm(dim=1) / expected.norm(dim=1)).max()))
    return found


if __name__ == "__main__":
    print("| model |", *(f"{config} on {name} |" for config in CONFIGS for name in calibrations()))
    for chosen in sys.argv[1:] or MODELS:
        print(f"| {chosen} |", *(f"{error:.2g} |" for error in errors(MODELS[chosen]().eval())), flush=True)
