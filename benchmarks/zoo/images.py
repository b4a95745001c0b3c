"""Classifiers and image encoders."""

from typing import Any

import torch
import torchvision
from torch import nn
from torch.export import ExportedProgram
from torchvision.transforms import v2

from benchmarks.zoo.exporting import BATCH, BICUBIC, export, forward, frames, logits, picture, preprocess, transformer


def resnet() -> ExportedProgram:
    prepare = preprocess(72, 64)
    return export(torchvision.models.resnet18(), lambda net, x: net(prepare(x)), frames(1, 3, 120, 160))


def resnet_uint8_resize() -> ExportedProgram:
    prepare = preprocess(72, 64, float_first=False)
    return export(torchvision.models.resnet18(), lambda net, x: net(prepare(x)), frames(1, 3, 120, 160))


def mobilenet_v3() -> ExportedProgram:
    return export(torchvision.models.mobilenet_v3_small(), forward, torch.rand(2, 3, 64, 64), dynamic=(BATCH,))


def efficientnet() -> ExportedProgram:
    import timm

    return export(timm.create_model("test_efficientnet"), forward, torch.rand(2, 3, 64, 64), dynamic=(BATCH,))


def convnext() -> ExportedProgram:
    import timm

    net = timm.create_model("convnextv2_atto", depths=(1, 1, 2, 1))
    return export(net, forward, torch.rand(1, 3, 96, 128), dynamic=(picture(32),))


def efficientvit() -> ExportedProgram:
    """Linear attention."""
    import timm

    return export(timm.create_model("efficientvit_b0"), forward, torch.rand(1, 3, 128, 128))


def eva_rotary() -> ExportedProgram:
    import timm

    net = timm.create_model("eva02_tiny_patch14_224", depth=2, img_size=56)
    return export(net, lambda net, x: net.forward_features(x), torch.rand(2, 3, 56, 56), dynamic=(BATCH,))


def vit_half() -> ExportedProgram:
    import transformers as hf

    prepare = preprocess(72, 64)
    net = hf.ViTModel(hf.ViTConfig(**transformer(image_size=64))).half()
    return export(net, lambda net, x: net(prepare(x).half()), frames(1, 3, 180, 320))


def swin() -> ExportedProgram:
    import transformers as hf

    config = hf.SwinConfig(image_size=64, embed_dim=32, depths=[2, 2], num_heads=[2, 4], window_size=4)
    return export(hf.SwinForImageClassification(config), logits, torch.rand(2, 3, 64, 64), dynamic=(BATCH,))


def swin_torchvision() -> ExportedProgram:
    net = torchvision.models.SwinTransformer([4, 4], 32, [2, 2], [2, 4], [4, 4])
    return export(net, forward, torch.rand(1, 3, 64, 64))


def dinov2() -> ExportedProgram:
    import transformers as hf

    prepare = preprocess(64, 56, BICUBIC)
    net = hf.Dinov2Model(hf.Dinov2Config(**transformer(image_size=112, patch_size=14)))
    return export(net, lambda net, x: net(prepare(x)), frames(1, 3, 120, 160))


def siglip_three_cameras() -> ExportedProgram:
    import transformers as hf

    def encode(net: Any, cameras: torch.Tensor) -> torch.Tensor:
        small = [v2.functional.resize(cameras[:, index], [64, 64]) for index in range(3)]
        return net(torch.cat(small).float() / 127.5 - 1).last_hidden_state

    net = hf.SiglipVisionModel(hf.SiglipVisionConfig(**transformer(image_size=64)))
    return export(net, encode, frames(1, 3, 3, 120, 160))


def homography() -> ExportedProgram:
    import kornia

    def rectify(net: Any, image: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        grid = kornia.geometry.create_meshgrid(128, 128, normalized_coordinates=False)
        moved = kornia.geometry.transform_points(matrix, grid.flatten(1, 2)).unflatten(1, (128, 128))
        return net(kornia.geometry.remap(image, moved[..., 0], moved[..., 1], align_corners=True))

    matrix = torch.tensor([[[0.9, 0.1, 4], [-0.05, 1.1, -3], [1e-4, 2e-4, 1]]])
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))
    return export(net, rectify, torch.rand(1, 3, 128, 128), matrix)


def hardnet() -> ExportedProgram:
    import kornia

    return export(kornia.feature.HardNet(pretrained=False), forward, torch.rand(4, 1, 32, 32), dynamic=(BATCH,))


MODELS = (
    resnet,
    resnet_uint8_resize,
    mobilenet_v3,
    efficientnet,
    convnext,
    efficientvit,
    eva_rotary,
    vit_half,
    swin,
    swin_torchvision,
    dinov2,
    siglip_three_cameras,
    homography,
    hardnet,
)
