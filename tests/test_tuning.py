"""What saves time must alter no answer. test_partition.py compares whole audits with an unpatched compile()."""

import inspect
import json
import subprocess
import sys

import pytest
import torch
from torch.fx import Graph, GraphModule

from splitcheck.errors import CompileRaises
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.module_lookup import modules_found_by_name
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.patches.scoped import replaced
from splitcheck.toolchain.patches.tuning import code_written_on_use
from tests.support.models import MODELS


def calling(function):
    graph = Graph()
    graph.output(graph.call_function(function, (graph.placeholder("x"),)))
    return GraphModule({}, graph)


def test_code_that_was_put_off_is_that_of_the_edited_graph():
    x, outer, branch = torch.rand(3), calling(torch.sin), calling(torch.sin)
    outer.add_module("branch", branch)
    with code_written_on_use():
        for each in (outer, branch):
            each.graph.find_nodes(op="call_function", target=torch.sin)[0].target = torch.cos
        outer.recompile()
        assert torch.equal(branch(x), x.cos())
    assert "torch.cos" in outer.code
    assert torch.equal(outer(x), x.cos())


def test_a_lowered_graph_with_no_valid_python_still_fails():
    compiler = upstream("dynamo._compiler")
    post_lowering = compiler.post_lowering

    def with_a_bad_argument(module, settings):
        node = next(node for node in module.graph.nodes if node.op == "call_function")
        node.update_kwarg("unwritable", object())
        module.recompile()
        return post_lowering(module, settings)

    with replaced(compiler, "post_lowering", with_a_bad_argument), pytest.raises(CompileRaises, match="Syntax"):
        lower(MODELS["thumbnailer"](), {})


def test_the_quick_way_to_a_frames_module_finds_what_inspect_finds():
    items = [each.frame for each in inspect.stack(0)] + [eval("sys._getframe()"), calling, Graph]
    plugin = compile("sys._getframe()", "plugin.py", "eval")
    items += [eval(plugin, {"sys": sys, "__file__": "plugin.py", **name}) for name in ({}, {"__name__": "json"})]
    with modules_found_by_name():
        found = [inspect.getmodule(each) for each in items]
    assert found == [inspect.getmodule(each) for each in items]


PUT_OFF = """import json, sys
import torch
import splitcheck
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.install.locate import locate

load(locate(), in_own_process=True)


def registered():
    packets = [getattr(torch.ops.aten, name) for name in torch.ops.aten]
    kernels = [f"{getattr(op, name)} {key}" for op in packets for name in op for key in getattr(op, name).py_kernels]
    return {*kernels, *(name for name in torch._C._dispatch_get_all_op_names() if not name.startswith("inductor::"))}


def audit(path):
    report = splitcheck.audit(path, min_block_size=1)
    print(json.dumps([[each.engines for each in report.models[0].results], "torch._inductor.lowering" in sys.modules]))


audit(sys.argv[1])
before = registered()
audit(sys.argv[2])
from torch._inductor.fx_passes.reinplace import reinplace_inplaceable_ops

print(json.dumps([sorted(registered() - before), callable(reinplace_inplaceable_ops)]))
"""


def test_inductor_is_imported_when_needed_and_defines_nothing_more(pt2, audited):
    names = "thumbnailer", "cast_in_branch"
    done = subprocess.run([sys.executable, "-c", PUT_OFF, *map(pt2, names)], capture_output=True, text=True)
    plain, branched = ([each.engines for each in audited(name).models[0].results] for name in names)
    assert list(map(json.loads, done.stdout.splitlines())) == [[plain, False], [branched, True], [[], True]], (
        done.stderr
    )
