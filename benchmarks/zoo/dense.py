"""Segmentation, depth and restoration."""

import torch
import torchvision
from torch.export import Dim, ExportedProgram

from benchmarks.zoo.exporting import (
    BATCH,
    BICUBIC,
    export,
    forward,
    frames,
    hidden_state,
    logits,
    preprocess,
    transformer,
)


def deeplab() -> ExportedProgram:
    net = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return export(net, lambda net, x: net(x)["out"], torch.rand(2, 3, 64, 64), dynamic=(BATCH,))


def segformer() -> ExportedProgram:
    import transformers as hf

    config = hf.SegformerConfig(
        depths=[1, 1, 1, 1], hidden_sizes=[16, 32, 40, 64], decoder_hidden_size=32, num_labels=8
    )
    sizes = dict.fromkeys([2, 3], Dim.DYNAMIC(min=64, max=256))
    net = hf.SegformerForSemanticSegmentation(config)
    return export(net, logits, torch.rand(1, 3, 96, 128), dynamic=(sizes,))


def upernet() -> ExportedProgram:
    import transformers as hf

    stages = ["stage1", "stage2", "stage3", "stage4"]
    backbone = hf.ConvNextConfig(hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1], out_features=stages)
    config = hf.UperNetConfig(backbone_config=backbone, hidden_size=32, use_auxiliary_head=False, num_labels=8)
    return export(hf.UperNetForSemanticSegmentation(config), logits, torch.rand(2, 3, 128, 128), dynamic=(BATCH,))


def sam_encoder() -> ExportedProgram:
    import transformers as hf

    config = hf.SamVisionConfig(
        **transformer(image_size=128, mlp_dim=128, window_size=3, global_attn_indexes=[1], initializer_range=0.02)
    )
    return export(hf.SamVisionModel(config), hidden_state, torch.rand(1, 3, 128, 128))


def unet_3d() -> ExportedProgram:
    from monai.networks import nets

    net = nets.UNet(3, 1, 3, channels=(8, 16, 32), strides=(2, 2), num_res_units=1)
    return export(net, forward, torch.rand(2, 1, 16, 16, 16), dynamic=(BATCH,))


def segresnet() -> ExportedProgram:
    from monai.networks import nets

    return export(
        nets.SegResNet(3, 8, 1, 2, blocks_down=(1, 1, 1), blocks_up=(1, 1)), forward, torch.rand(1, 1, 16, 16, 16)
    )


def depth_anything() -> ExportedProgram:
    import transformers as hf

    prepare = preprocess(70, 70, BICUBIC)
    keywords = transformer(num_hidden_layers=4, image_size=70, patch_size=14, out_indices=[1, 2, 3, 4])
    backbone = hf.Dinov2Config(**keywords, reshape_hidden_states=False)
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=64, neck_hidden_sizes=[8, 16, 32, 64], initializer_range=0.1
    )
    net = hf.DepthAnythingForDepthEstimation(config)
    return export(net, lambda net, x: net(prepare(x)).predicted_depth, frames(1, 3, 180, 320))


def swin2sr() -> ExportedProgram:
    import transformers as hf

    config = hf.Swin2SRConfig(image_size=32, embed_dim=32, depths=[2], num_heads=[2], window_size=4)
    return export(
        hf.Swin2SRForImageSuperResolution(config), lambda net, x: net(x).reconstruction, torch.rand(1, 3, 32, 32)
    )


MODELS = (deeplab, segformer, upernet, sam_encoder, unet_3d, segresnet, depth_anything, swin2sr)
