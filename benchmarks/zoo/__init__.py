"""Small copies of public architectures, with random weights, as a deployment would export them.

Nothing is downloaded. Each model imports its own library, so those whose library is installed can be used alone.
"""

from collections.abc import Callable

import torch
from torch.export import ExportedProgram

from benchmarks.zoo import dense, detectors, generative, images, language, speech, video

MODELS: dict[str, Callable[[], ExportedProgram]] = {
    make.__name__: make
    for module in (images, detectors, dense, video, speech, generative, language)
    for make in module.MODELS
}


def exported(name: str) -> ExportedProgram:
    torch.manual_seed(0)
    return MODELS[name]()
