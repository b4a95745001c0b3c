"""What is installed, and what can run here."""

import contextlib
import importlib.metadata
import platform

import splitcheck
from splitcheck.errors import brief
from splitcheck.render.blocks import Block, Heading, Line, Table
from splitcheck.toolchain.install import locate, machine
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import quiet


def examine() -> tuple[list[Block], bool]:
    """The findings, and whether an audit can run."""
    found = locate.installed()
    rows = {
        "splitcheck": splitcheck.__version__,
        "Python": platform.python_version(),
        "torch": _version("torch"),
        "tensorrt": _version("tensorrt", "tensorrt-cu13-bindings", "tensorrt-cu12-bindings"),
        **{name: _version(name) for name in ("tensorrt-rtx", "onnx", "pillow")},
        "torch-tensorrt-rtx" if found and found.is_rtx else "torch-tensorrt": (
            found.version if found and not found.fetched else "not installed"
        ),
    }
    commands: dict[str, str] = {}
    with quiet():
        try:
            rows |= _toolchain()
            commands = _commands(has_onnx=rows["onnx"] != "not installed")
        except Exception as error:  # a torch that does not import is a finding too
            verdict: Block = Line(f"No command that reads a model can run. {brief(error)}", "bad")
        else:
            verdict = Table(("command", "runs here"), tuple(commands.items()))
    return [Heading("splitcheck doctor", 1), Table(("part", "found"), tuple(rows.items())), verdict], bool(commands)


def _commands(has_onnx: bool) -> dict[str, str]:
    from splitcheck.toolchain.networks.network import bindings_name, why_no_networks

    no_networks = why_no_networks()
    no_timing = machine.missing_to_run_engines(locate.locate())
    return {
        "audit, batch, drift, fix": "yes",
        "conversion, build, verify": f"no: {no_networks}" if no_networks else f"yes, with {bindings_name()}",
        "time": f"no: {no_timing}" if no_timing else "yes",
        "drift --onnx": "yes" if has_onnx else "no: pip install onnx",
    }


def _toolchain() -> dict[str, str]:
    location = locate.locate()
    from splitcheck.toolchain.partitioning.emulation import own_rules

    load(location)
    rows = {"toolchain": str(locate.describe(location)), "its folder": str(location.package)}
    if not location.has_policies:
        return rows | {"policies": "stock alone; the others need Torch-TensorRT 2.15"}
    words = {True: "the toolchain's own", False: "emulated by splitcheck"}
    return rows | {name: words[is_own] for name, is_own in own_rules().items()}


def _version(*distributions: str) -> str:
    for name in distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return "not installed"
