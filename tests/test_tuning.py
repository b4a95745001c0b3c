"""What saves time must alter no answer. test_partition.py compares whole audits with an unpatched compile()."""

import pytest
import torch
from torch.fx import Graph, GraphModule

from splitcheck.errors import CompileRaises
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.scoped import replaced
from splitcheck.toolchain.tuning import code_written_on_use
from splitcheck.toolchain.upstream import upstream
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

    def with_a_keyword_for_a_name(module, settings):
        node = next(node for node in module.graph.nodes if node.op == "call_function")
        node.update_kwarg("not", 1)
        module.recompile()
        return post_lowering(module, settings)

    with replaced(compiler, "post_lowering", with_a_keyword_for_a_name), pytest.raises(CompileRaises, match="Syntax"):
        lower(MODELS["thumbnailer"](), {})
