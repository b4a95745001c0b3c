import torch
import torch.nn.functional as F
from skimage import data
from transformers import AutoModelForImageClassification

import splitcheck


class Camera(torch.nn.Module):
    """Takes frames as a camera gives them: uint8, with the colours last."""

    def __init__(self):
        super().__init__()
        self.net = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, frames):
        pixels = frames.permute(0, 3, 1, 2).float() / 255
        small = F.interpolate(pixels, (224, 224), mode="bilinear", antialias=True)
        return self.net((small - self.mean) / self.std).logits


cat = torch.from_numpy(data.chelsea())
frames = torch.stack([cat, cat.flip(1)])
batch = torch.export.Dim("batch", min=1, max=8)
program = splitcheck.export(Camera().eval(), (frames,), dynamic_shapes={"frames": {0: batch}})
torch.export.save(program, "camera.pt2")
