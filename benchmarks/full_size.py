"""Architectures at their usual size, with random weights, for the benchmarks of speed and memory."""

import torch
import torchvision
import transformers as hf
from torch.export import ExportedProgram

from benchmarks.zoo.exporting import export, forward, frames, tokens


def gpt2() -> ExportedProgram:
    return export(hf.GPT2LMHeadModel(hf.GPT2Config()), lambda net, ids: net(ids, use_cache=False).logits, tokens(1, 64))


def resnet50() -> ExportedProgram:
    return export(torchvision.models.resnet50(), forward, torch.rand(1, 3, 224, 224))


def full_hd() -> ExportedProgram:
    video = frames(2, 3, 1080, 1920).float()
    return export(torch.nn.Conv2d(3, 16, 3), lambda net, x: (net(x / 64 - 2).relu() * 2 + 1).mean((2, 3)), video)
