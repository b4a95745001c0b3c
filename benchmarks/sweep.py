"""`verify` on PyTorch's own operator samples: python -m benchmarks.sweep [--release X.Y] [OPERATOR ...] > cases.jsonl

It takes one seeded sample of each OpInfo in each of four types. Each case is a line of JSON, and the totals go to
stderr. PyTorch's test data needs `expecttest`.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import splitcheck
from splitcheck.core.releases import NEWEST, parse_releases
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import quiet

TYPES = (torch.float32, torch.float16, torch.int32, torch.bool)
SECONDS = 120
PARSER = argparse.ArgumentParser()
PARSER.add_argument("--release", type=lambda typed: parse_releases([typed])[0], default=NEWEST)
PARSER.add_argument("operators", nargs="*")
ARGUMENTS = PARSER.parse_args()
RELEASE = ARGUMENTS.release
Case = dict[str, Any]


class Sample(torch.nn.Module):
    """A call of an operator, whose tensors are the model's inputs."""

    def __init__(self, operator: Callable[..., Any], sample: Any) -> None:
        super().__init__()
        self.operator = operator
        self.leaves, self.structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.inputs = tuple(leaf.detach().contiguous().clone() for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = iter(inputs)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.structure)
        result = self.operator(*args, **kwargs)
        return tuple(result) if isinstance(result, tuple) else result  # torch cannot save its own named tuples


def exported(info: Any, dtype: torch.dtype) -> torch.export.ExportedProgram | None:
    """A sample with more than one element, where there is one that exports."""
    torch.manual_seed(0)
    try:
        samples = [Sample(info.op, given) for given in info.sample_inputs("cpu", dtype)]
        fitting = [sample for sample in samples if sample.inputs and all(x.numel() for x in sample.inputs)]
        chosen = random.Random(f"{info.full_name} {dtype}").choice([x for x in fitting if x.inputs[0].numel() > 1])
        return torch.export.export(chosen, chosen.inputs)
    except Exception:
        return None


def verified(program: torch.export.ExportedProgram) -> Case:
    try:
        (result,) = splitcheck.verify(program, "stock", min_block_size=1, releases=RELEASE).models[0].results
    except splitcheck.SplitcheckError as error:
        return {"outcome": "lowering raises", "message": str(error)}
    if result.compile_error:
        return {"outcome": "compile() raises", "message": result.compile_error}
    found = result.verification
    case = {"outcome": found.verdict if result.engines or found.verdict == "differs" else "no engine"}
    return case | {key: getattr(found, key) for key in ("stage", "op", "message", "expected", "actual")}


def cases_of(info: Any, types: tuple[torch.dtype, ...], examine: Callable[..., Case]) -> Iterator[Case]:
    for dtype in types:
        with quiet():
            if info.supports_dtype(dtype, "cpu") and (program := exported(info, dtype)):
                yield {"sample": info.full_name, "dtype": str(dtype).removeprefix("torch.")} | examine(program)


def apart(info: Any, types: tuple[torch.dtype, ...], examine: Callable[..., Case]) -> list[Case]:
    """In a process of its own, since a few samples crash torch."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(list(cases_of(info, types, examine))))
    child.start()
    child.join(SECONDS)
    child.kill()
    return receiver.recv() if receiver.poll() else [{"sample": info.full_name, "outcome": "crashes"}]


def sweep(types: tuple[torch.dtype, ...], examine: Callable[..., Case]) -> Counter[str]:
    torch.set_num_threads(1)
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some converters print
    with quiet():
        load(locate(RELEASE))
    list(cases_of(op_db[0], types[:1], examine))  # so that each child starts with everything imported
    chosen = [info for info in op_db if not ARGUMENTS.operators or info.full_name in ARGUMENTS.operators]
    totals: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for cases in pool.map(lambda info: apart(info, types, examine), chosen):
            totals.update(case["outcome"] for case in cases)
            results.writelines(json.dumps(case) + "\n" for case in cases)
    print(dict(totals), file=sys.stderr)
    return totals


if __name__ == "__main__":
    found = sweep(TYPES, verified)
    decided = found["agrees"] + found["differs"]
    print(f"{decided / (decided + found['unchecked']):.1%} of those that convert get a verdict", file=sys.stderr)
