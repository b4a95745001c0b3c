"""Diffusion models and their decoders."""

import torch
from torch.export import ExportedProgram

from benchmarks.zoo.exporting import BATCH, export


def diffusion_unet() -> ExportedProgram:
    import diffusers

    net = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=32,
    )
    inputs = torch.randn(2, 4, 16, 16), torch.tensor([981.0, 981.0]), torch.randn(2, 8, 32)
    return export(net, lambda net, *inputs: net(*inputs).sample, *inputs, dynamic=(BATCH, BATCH, BATCH))


def vae_decoder() -> ExportedProgram:
    import diffusers

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    net = diffusers.AutoencoderKL(block_out_channels=(32, 32), **blocks)
    return export(net, lambda net, latent: net.decode(latent).sample, torch.randn(1, 4, 16, 16))


def dit() -> ExportedProgram:
    import diffusers

    net = diffusers.DiTTransformer2DModel(num_attention_heads=2, attention_head_dim=32, num_layers=2, sample_size=16)
    inputs = torch.randn(1, 4, 16, 16), torch.tensor([500]), torch.tensor([7])
    return export(net, lambda net, *inputs: net(*inputs).sample, *inputs)


MODELS = (diffusion_unet, vae_decoder, dit)
