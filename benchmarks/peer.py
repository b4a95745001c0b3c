"""What a user would write without splitcheck: load the file, and ask Torch-TensorRT for one dry run.

It borrows splitcheck's import, the one way to get Torch-TensorRT onto a machine with no GPU.
"""

import sys

import torch

from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.patches.importing import load

load(locate())
torch_tensorrt = upstream()
torch.cuda.mem_get_info = lambda: (1, 1)
program = torch.export.load(sys.argv[1])
args, kwargs = program.example_inputs
torch_tensorrt.dynamo.compile(
    program, arg_inputs=args, kwarg_inputs=kwargs, device=torch_tensorrt.Device(gpu_id=0), dryrun=True
)
