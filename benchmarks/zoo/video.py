"""Video and optical flow."""

from typing import Any

import torch
import torchvision
from torch import nn
from torch.export import ExportedProgram

from benchmarks.zoo.exporting import BATCH, export, frames, hidden_state, logits, preprocess, transformer


def video_r3d() -> ExportedProgram:
    prepare = preprocess(40, 32)
    net = torchvision.models.video.r3d_18()
    return export(net, lambda net, clips: net(prepare(clips[0]).transpose(0, 1)[None]), frames(2, 4, 3, 60, 80))


def videomae() -> ExportedProgram:
    import transformers as hf

    net = hf.VideoMAEForVideoClassification(hf.VideoMAEConfig(**transformer(image_size=32, num_frames=4)))
    return export(net, logits, torch.rand(2, 4, 3, 32, 32), dynamic=(BATCH,))


def timesformer() -> ExportedProgram:
    import transformers as hf

    net = hf.TimesformerModel(hf.TimesformerConfig(**transformer(image_size=32, num_frames=4)))
    return export(net, hidden_state, torch.rand(1, 4, 3, 32, 32))


def raft() -> ExportedProgram:
    net = torchvision.models.optical_flow.raft_small()
    pair = torch.rand(1, 3, 128, 128), torch.rand(1, 3, 128, 128)
    return export(net, lambda net, first, second: net(first, second, num_flow_updates=2)[-1], *pair)


def deformable_alignment() -> ExportedProgram:
    """As in EDVR and BasicVSR++."""

    def align(net: Any, frame: torch.Tensor, neighbour: torch.Tensor) -> torch.Tensor:
        features = net["features"](neighbour)
        offset, mask = net["guide"](torch.cat([net["features"](frame), features], 1)).split([72, 36], 1)
        return net["align"](features, offset.tanh() * 4, mask.sigmoid())

    layers = {"features": nn.Conv2d(3, 32, 3, padding=1), "guide": nn.Conv2d(64, 108, 3, padding=1)}
    net = nn.ModuleDict(layers | {"align": torchvision.ops.DeformConv2d(32, 32, 3, padding=1)})
    return export(net, align, torch.rand(2, 3, 48, 48), torch.rand(2, 3, 48, 48), dynamic=(BATCH, BATCH))


MODELS = (video_r3d, videomae, timesformer, raft, deformable_alignment)
