"""Pretrained models on several samples: python -m benchmarks.real_samples [detr] [whisper]

DETR, with its post-processing, is verified on four photos from scikit-image, and its saved outputs are compared as a
user would. Whisper-tiny's encoder, with its mel front end, gets one recipe for a loud clip, a quiet one and silence.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
import transformers
from skimage import data
from torch import Tensor, nn

import splitcheck

SIDE = 320
CONFIDENT = 0.5


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        found = self.net(pixels)
        scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
        scores, best = scores.topk(20)
        boxes = torchvision.ops.box_convert(found.pred_boxes[0][best], "cxcywh", "xyxy")
        return {"scores": scores, "labels": labels[best], "boxes": boxes * SIDE}


class Listener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("filters", torch.tensor(transformers.WhisperFeatureExtractor().mel_filters.T).float())

    def forward(self, audio: Tensor) -> Tensor:
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return self.encoder((torch.maximum(levels, levels.max() - 8) + 4) / 4).last_hidden_state


def photo(name: str) -> Tensor:
    pixels = torch.from_numpy(getattr(data, name)()).permute(2, 0, 1)[None] / 255
    small = F.interpolate(pixels, (SIDE, SIDE), mode="bilinear", antialias=True).contiguous()
    return torchvision.transforms.functional.normalize(small, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def detr() -> None:
    photos = [photo(name) for name in ("chelsea", "astronaut", "coffee", "rocket")]
    with torch.no_grad():
        program = torch.export.export(Detector().eval(), (photos[0],))
    with tempfile.TemporaryDirectory() as folder:
        print(splitcheck.verify(program, "stock", precision="float16", inputs=photos, save_outputs=folder), flush=True)
        for path in sorted(Path(folder).iterdir()):
            saved = torch.load(path)
            print(saved["case"], *matches(saved["original"], saved["simulated"]))


def matches(original: dict[str, Tensor], simulated: dict[str, Tensor]) -> list[str]:
    """For each confident detection, its overlap with the best simulated one of its label."""
    overlaps = torchvision.ops.box_iou(original["boxes"], simulated["boxes"].float())
    overlaps *= original["labels"][:, None] == simulated["labels"]
    return [f"{overlap:.3f}" for overlap in overlaps[original["scores"] > CONFIDENT].amax(1)]


def whisper() -> None:
    torch.manual_seed(0)
    seconds = torch.arange(480_000) / 16_000
    loud = (0.4 * torch.sin(2 * torch.pi * 220 * seconds * (1 + seconds / 9)) + 0.05 * torch.randn(480_000))[None]
    with torch.no_grad():
        program = torch.export.export(Listener().eval(), (loud,))
    print(splitcheck.fix(program, precision="float16", allow="stft", inputs=[loud, loud / 1000, loud * 0]).report)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("detr", "whisper"):
        {"detr": detr, "whisper": whisper}[chosen]()
