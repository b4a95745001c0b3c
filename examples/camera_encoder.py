"""A camera encoder: pick a uint8 frame, shrink it, round it to bytes again, and run a few convolutions.

Run it from the repository's root to write examples/camera_encoder.pt2.
"""

import torch
import torch.nn.functional as F
from saving import save
from torch import nn


class CameraEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2)
        self.body = nn.Conv2d(8, 16, 3, stride=2)
        self.head = nn.Conv2d(16, 16, 1)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        frame = frames[1].permute(0, 3, 1, 2).float()
        frame = ((frame - 16) * (255 / 219)).clamp(0, 255)
        small = F.interpolate(frame, (234, 416), mode="bilinear", antialias=True)
        levels = small.round().clamp(0, 255).to(torch.uint8)
        features = self.stem(levels.float() / 255).relu()
        return self.head(self.body(features).relu()).mean((2, 3))


if __name__ == "__main__":
    torch.manual_seed(0)
    save(CameraEncoder(), torch.zeros(2, 1, 288, 512, 3, dtype=torch.uint8), "examples/camera_encoder.pt2")
