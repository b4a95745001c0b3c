"""Reads which types each operator's CUDA kernel takes from torch's own operator tests: python .ci/cuda_types.py

It prints splitcheck/graph/cuda_types.json. Those tests' table, `op_db`, takes seconds to import, changes global
settings, and needs `pip install expecttest`. So users get this digest of it. No GPU is needed.
"""

import itertools
import json
import warnings
from collections import defaultdict

import torch
from torch.testing._internal import common_cuda
from torch.utils._python_dispatch import TorchDispatchMode

from splitcheck.graph.cuda_kernels import is_for_the_cpu_alone

ALL_OPERATORS = torch._C._dispatch_get_all_op_names()
TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16",
         "float32", "float64", "complex64", "complex128")  # fmt: skip
SAMPLES = 12
BOOKKEEPING = {"clone", "copy_", "_to_copy", "_unsafe_view", "_local_scalar_dense", "_linalg_check_errors"}


class Kernels(TorchDispatchMode):
    """Collects the operators that compute something from a tensor."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if args and isinstance(args[0], torch.Tensor) and not func.is_view and name not in BOOKKEEPING:
            self.names.add(name.removesuffix("_"))
        return func(*args, **(kwargs or {}))


def entries():
    common_cuda.SM53OrLater = common_cuda.SM80OrLater = True  # the table asks the GPU at hand about half precision
    from torch.testing._internal.common_methods_invocations import op_db

    return [entry for entry in op_db if not entry.name.startswith("jiterator")]


def named_by(entry):
    names = [entry.name, *(alias.name for alias in entry.aliases)]
    names = [name.removeprefix("nn.functional.").removeprefix("torch.ops.aten.").replace(".", "_") for name in names]
    return {name for name in names if not name.startswith("__") and hasattr(torch.ops.aten, name)}


def run_by(entry):
    """The kernels that do all the work of a sample, such as `_linalg_svd` for `linalg.svd`."""
    found = set()
    if torch.float32 not in entry.supported_dtypes("cpu"):
        return found
    for sample in itertools.islice(entry.sample_inputs("cpu", torch.float32), SAMPLES):
        with Kernels() as kernels:
            entry(sample.input, *sample.args, **sample.kwargs)
        if len(kernels.names) == 1:
            found |= kernels.names
    return found


def takes(variants, device):
    return {str(dtype).removeprefix("torch.") for entry in variants for dtype in entry.supported_dtypes(device)}


def digest():
    named = defaultdict(list)
    run = defaultdict(list)
    for entry in entries():
        for name in named_by(entry):
            named[name].append(entry)
        for name in run_by(entry):
            run[name].append(entry)
    groups = defaultdict(list)
    for name, variants in sorted((run | named).items()):
        on_cuda = takes(variants, "cuda")
        # Another type that is listed for neither device may just be untested, as integers are for `embedding`.
        tested = takes(variants, "cpu") | {"float16", "bfloat16"}
        if "int64" in tested - on_cuda:  # a kernel takes the signed integers together
            tested |= {"uint8", "int8", "int16", "int32"}
        has = " ".join(dtype for dtype in TYPES if dtype in on_cuda)
        lacks = " ".join(dtype for dtype in TYPES if dtype in tested - on_cuda)
        groups[has, lacks].append(name)
    operators = {name[len("aten::") :].partition(".")[0] for name in ALL_OPERATORS if name.startswith("aten::")}
    return {
        "torch": torch.__version__.partition("+")[0],
        "cpu_only": " ".join(name for name in sorted(operators) if is_for_the_cpu_alone(getattr(torch.ops.aten, name))),
        "types": [{"has": has, "lacks": lacks, "operators": " ".join(names)} for (has, lacks), names in groups.items()],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(digest(), indent=1))
