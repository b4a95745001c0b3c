"""What is installed, and what can run here."""

import importlib.metadata
import platform

import splitcheck
from splitcheck.errors import brief
from splitcheck.render.blocks import Block, Heading, Table
from splitcheck.toolchain import locate, machine
from splitcheck.toolchain.importing import load
from splitcheck.toolchain.quiet import quiet


def examine() -> tuple[list[Block], bool]:
    """The findings, and whether an audit can run."""
    found = locate.installed()
    rows = {
        "splitcheck": splitcheck.__version__,
        "Python": platform.python_version(),
        **{name: _version(name) for name in ("torch", "tensorrt", "tensorrt-rtx", "onnx", "pillow")},
        "torch-tensorrt": found.version if found and not found.fetched else "not installed",
    }
    with quiet():
        try:
            rows |= _toolchain()
            problem = None
        except Exception as error:  # a torch that does not import is a finding too
            problem = f"no: {brief(error)}"
        missing = machine.missing_to_run_engines()
        builder = (
            "with TensorRT on the GPU"
            if not missing
            else machine.bindings("tensorrt_rtx") and "with TensorRT-RTX on the CPU"
        )
    commands = {
        "audit, batch, drift, fix": problem or "yes",
        "build": problem or (f"yes, {builder}" if builder else "no: it needs tensorrt-rtx, or a GPU with TensorRT"),
        "verify": problem or ("yes" if builder else "the lowered graph only: engines need what `build` needs"),
        "time": problem or (f"no: {missing}" if missing else "yes"),
        "drift --onnx": problem or ("no: pip install 'splitcheck[onnx]'" if rows["onnx"] == "not installed" else "yes"),
    }
    tables = Table(("part", "found"), tuple(rows.items())), Table(("command", "runs here"), tuple(commands.items()))
    return [Heading("splitcheck doctor", 1), *tables], problem is None


def _toolchain() -> dict[str, str]:
    location = locate.locate()
    from splitcheck.toolchain.emulation import own_rules

    load(location)
    rows = {"toolchain": str(locate.describe(location)), "its folder": str(location.package)}
    if not location.has_policies:
        return rows | {"policies": "stock alone; the others need Torch-TensorRT 2.15"}
    return rows | {
        name: "the toolchain's own" if own else "emulated by splitcheck" for name, own in own_rules().items()
    }


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
