"""A call as a program that needs no splitcheck."""

import importlib.util
import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from splitcheck.graph import derived_sizes, nodes, packages
from splitcheck.graph.dimensions import has_derived_sizes
from splitcheck.toolchain.call.code import Invocation, as_statement, as_text
from splitcheck.toolchain.call.compile_call import CompileCall

MOVE = 'program = torch.export.passes.move_to_device_pass(program, "cuda:0")'
_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", re.ASCII)


def loading(path: object) -> str:
    return f"program = {as_text(Invocation('torch.export.load', (str(path),)))}"


def call_text(
    call: CompileCall, path: str, routes: Sequence[str], imports: Sequence[str], classes: Sequence[str]
) -> str:
    """`imports` are the user's own modules, and `classes` those of the file's inputs and outputs."""
    lines = [*_imports(call, imports, classes), ""]
    if has_derived_sizes(call.program):
        lines += ["", re.sub(r"  # type: .*", "", inspect.getsource(derived_sizes.mend_derived_sizes)), ""]
    lines += _preparing(call, path)
    saved = [route for route in routes if route != "engine"]
    if saved or not routes:
        lines.append(as_statement(call.compile(), "compiled"))
    for route in saved:
        if route == "saved" and call.retracing_freezes_sizes:
            lines.append("# This release's torch_tensorrt.save() would freeze the dynamic sizes.")
            continue
        suffix = ".trt.pt2" if route == saved[0] else f".{route}.trt.pt2"
        lines.append(as_statement(call.save(str(PurePath(path).with_suffix(suffix)), retrace=route == "saved")))
    if "engine" in routes:
        if saved:  # `compile()` has changed the program
            lines += _preparing(call, path)
        opening = Invocation("open", (str(PurePath(path).with_suffix(".engine")), "wb"))
        lines += [as_statement(call.bare_engine(), "plan"), f"with {as_text(opening)} as file:", "    file.write(plan)"]
    return "\n".join(lines)


def _preparing(call: CompileCall, path: str) -> Iterator[str]:
    yield loading(path)
    if has_derived_sizes(call.program):
        yield "mend_derived_sizes(program)"
    if call.moves_the_program:
        yield MOVE


def _imports(call: CompileCall, own: Sequence[str], classes: Sequence[str]) -> Iterator[str]:
    modules = ["torch", "torch_tensorrt"]
    if call.moves_the_program:
        modules.insert(1, "torch.export.passes")
    modules += filter(None, (packages.module_of(nodes.op_name(node)) for node in nodes.walk(call.program.graph_module)))
    modules += [name.rpartition(".")[0] for name in classes if _can_be_imported(name)]
    modules += [name for name in own if not name.endswith(".py")]
    scripts = [name for name in own if name.endswith(".py")]
    if scripts:
        modules.insert(0, "runpy")
    yield from (f"import {module}" for module in dict.fromkeys(modules))
    yield from (as_text(Invocation("runpy.run_path", (script,))) for script in scripts)
    for name in classes:
        if not _can_be_imported(name):
            yield f"# Register the class {as_text(name)} here, as you did for the export."


def _can_be_imported(class_name: str) -> bool:
    """A class may have been registered under any name, so only one in a module that exists counts."""
    package = class_name.partition(".")[0]
    if not _DOTTED_NAME.fullmatch(class_name) or package == "__main__":
        return False
    is_local = Path(package).is_dir() or Path(f"{package}.py").is_file()
    return package in packages.WITH_OUTPUT_CLASSES or is_local or importlib.util.find_spec(package) is not None
