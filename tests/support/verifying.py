"""Short ways to a verdict."""

import torch

import splitcheck
from tests.support.models import export


def seeded(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def verified(program, policy="stock", **how):
    return splitcheck.verify(program, policy, min_block_size=1, **how).models[0].results[0].verification


def in_float16(body, *samples, dynamic=None, **how):
    return verified(export(body, *samples, dynamic=dynamic), precision="float16", **how)
