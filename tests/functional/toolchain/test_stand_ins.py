"""An operator that is not registered may write to any argument. The reference is compile() with the real one."""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from splitcheck.graph.archive.load import open_model
from splitcheck.report import Counts
from tests.support.models import module
from tests.support.reference import compiled_partition
from tests.support.running import audit_without_advice

lab = torch.ops.lab


class Stateful(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.weight = nn.Parameter(torch.rand(4, 4))
        self.register_buffer("state", torch.zeros(4, 4))

    def forward(self, x):
        return self.body(self, x * 2)


def second_argument(self, x):
    out = x + 3
    lab.into(x, out)
    return out + 1


def unused_result(self, x):
    lab.scale_(x)
    return x + 1


def through_a_view(self, x):
    row = x[1]
    lab.scale_(x.view(-1)[2:])
    return row + 1


def into_a_constant(self, x):
    out = torch.zeros(4, 4)
    lab.into(x, out)
    return out + 1


def twice(self, x):
    lab.scale_(x)
    y = x.sin()
    lab.into(y, x)
    return x + 1


def in_a_region(self, x):
    with torch.no_grad():
        length = lab.scale_(x)
    return x + 1, length


def beside_a_parameter(self, x):
    """Nothing that is read later can have changed."""
    return lab.mix(x, self.weight), self.weight + 1


def on_a_buffer(self, x):
    lab.scale_(self.state)
    return x + self.state


def nothing_reads_it(self, x):
    lab.scale_(x.sin())
    return x + 1


def added_to_its_result(self, x):
    return lab.mix(x, self.weight) + self.weight


WITH_A_REFERENCE = [second_argument, unused_result, through_a_view, into_a_constant, twice, in_a_region]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Each body's file, and how many engines compile() made of it while the operators were registered."""
    folder = tmp_path_factory.mktemp("lab")
    found = {}
    with torch.library._scoped_library("lab", "FRAGMENT") as library:
        library.define("into(Tensor x, Tensor(a!) out) -> ()")
        library.define("scale_(Tensor(a!) x) -> Tensor")
        library.define("mix(Tensor x, Tensor weight) -> Tensor")
        torch.library.register_fake("lab::into", lambda x, out: None, lib=library)
        torch.library.register_fake("lab::scale_", lambda x: x.new_empty(()), lib=library)
        torch.library.register_fake("lab::mix", lambda x, weight: torch.empty_like(x), lib=library)
        for body in (*WITH_A_REFERENCE, beside_a_parameter, on_a_buffer, nothing_reads_it, added_to_its_result):
            torch.export.save(module(Stateful(body), torch.rand(4, 4)), path := folder / f"{body.__name__}.pt2")
            found[body] = path, compiled_partition(path, min_block_size=1)[0] if body in WITH_A_REFERENCE else None
    return found


def audited(path, **settings):
    return audit_without_advice(path, "stock", min_block_size=1, settings=settings).models[0]


@pytest.mark.parametrize("body", WITH_A_REFERENCE, ids=lambda body: body.__name__)
def test_it_is_neither_dropped_nor_reordered(body, exported):
    path, engines = exported[body]
    (result,) = audited(path).results
    assert result.counts == Counts(engines, engines - 1)
    assert engines > 1
    assert {(fallback.op[:4], fallback.reasons[0].code) for fallback in result.fallbacks} == {("lab.", "no-converter")}
    assert audited(path, use_fast_partitioner=False).results[0].engines == engines


@pytest.mark.parametrize(
    ("body", "counts"),
    [(beside_a_parameter, Counts(1, 1)), (on_a_buffer, Counts(1, 1)), (nothing_reads_it, Counts(1, 1))],
)
def test_it_stays_whatever_it_is_given(body, counts, exported):
    assert audited(exported[body][0]).results[0].counts == counts


def test_its_result_follows_its_arguments_to_the_gpu(exported):
    path, _ = exported[added_to_its_result]
    (moved,) = audit_without_advice(path, "stock", min_block_size=1, device="cuda").models
    assert moved.results[0].counts == Counts(2, 1)


@pytest.mark.cuda
def test_on_the_gpu_a_stand_in_puts_its_result_where_a_real_operator_does(exported):
    x = torch.rand(4, 4, device="cuda")
    with open_model(exported[added_to_its_result][0]), FakeTensorMode() as mode:
        predicted = lab.mix(mode.from_tensor(x), mode.from_tensor(x)).device
    with torch.library._scoped_library("lab", "FRAGMENT") as library:
        library.define("mix(Tensor x, Tensor weight) -> Tensor")
        library.impl("mix", torch.mm, "CompositeExplicitAutograd")
        assert lab.mix(x, x).device == predicted
