"""Two workloads for `splitcheck time`: an antialiased resize, then a 3x3 convolution.

Run it from the repository's root to write examples/resize_small.pt2 and examples/resize_1080p.pt2.
"""

import torch
import torch.nn.functional as F
from saving import save
from torch import nn


class ResizeThenConvolve(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.conv = nn.Conv2d(3, 8, 3)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.conv(F.interpolate(frames, self.size, mode="bilinear", antialias=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    save(ResizeThenConvolve((234, 416)), torch.zeros(2, 3, 288, 512), "examples/resize_small.pt2")
    save(ResizeThenConvolve((360, 640)), torch.zeros(8, 3, 1080, 1920), "examples/resize_1080p.pt2")
