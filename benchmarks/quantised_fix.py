"""`fix --precision float16` against one `verify`, on DINOv2-small in INT8: python -m benchmarks.quantised_fix

It needs nvidia-modelopt.
"""

import tempfile
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.quantization.utils import export_torch_mode

from benchmarks.pretrained import fixed
from benchmarks.quantised import HELD_OUT, MEAN, MODELS, SPREAD, calibrations, photo

if __name__ == "__main__":
    sample = (photo(HELD_OUT[0]) - MEAN) / SPREAD
    with torch.no_grad():
        net = MODELS["DINOv2-small"]().eval()
        mtq.quantize(net, mtq.INT8_DEFAULT_CFG, lambda model: model(calibrations()["photos"]))
        with export_torch_mode():
            program = torch.export.export(net, (sample,))
    with tempfile.TemporaryDirectory() as scratch:
        torch.export.save(program, Path(scratch, "dinov2_int8.pt2"))
        fixed("dinov2_int8", Path(scratch))
