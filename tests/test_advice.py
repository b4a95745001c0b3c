import pytest
import torch

import splitcheck
from tests.support.models import export
from tests.support.reference import compiled_partition


def typed(advice):
    return [step.type_this for step in advice.steps]


def test_steps_are_ranked_by_the_cuts_that_they_remove(audited):
    found = audited("thumbnailer").models[0].advice
    assert [(typed(each), each.cuts_removed, each.engines) for each in found] == [
        (['with splitcheck.policy("default"):'], 5, 1),
        (["convert_antialiased_resize=True"], 2, 2),
    ]


def test_steps_that_only_help_together(pt2):
    best = splitcheck.audit(pt2("double")).models[0].advice[0]
    assert typed(best) == ["convert_antialiased_resize=True", "min_block_size=1", "truncate_double=True"]
    settings = {"convert_antialiased_resize": True, "min_block_size": 1, "truncate_double": True}
    around_the_engine = {"aten._to_copy.default": 2}  # float64 in and out
    assert compiled_partition(pt2("double"), **settings) == (best.engines, around_the_engine)


def test_a_missing_converter(audited):
    (advice,) = audited("many_cuts").models[0].advice
    assert (advice.steps[0].action, advice.cuts_removed, advice.engines) == (
        "write a converter for aten.lgamma.default",
        40,
        1,
    )


def test_the_other_partitioner_is_offered_where_it_is_better():
    program = export(lambda x: (x.sin().lgamma().sin(), x.lgamma().sin()), torch.rand(4))
    fast, other = (
        splitcheck.audit(program, "stock", min_block_size=1, settings={"use_fast_partitioner": each}).models[0]
        for each in (True, False)
    )
    saved = fast.results[0].counts.cuts - other.results[0].counts.cuts
    assert [each.cuts_removed for each in fast.advice if typed(each) == ["use_fast_partitioner=False"]] == [saved]
    assert ["use_fast_partitioner=True"] not in map(typed, other.advice)


@pytest.mark.parametrize("name", ["whole", "from_int8"])
def test_no_advice_where_nothing_helps(name, audited):
    """A larger min_block_size would remove from_int8's cuts, by sending everything to PyTorch."""
    assert audited(name).models[0].advice == ()


def test_fix_is_tried_only_on_request(pt2, cli):
    assert "splitcheck fix MODEL" not in cli(pt2("uint8_sum"), "--min-block-size", 1).words
    best = cli(pt2("uint8_sum"), "--min-block-size", 1, "--advice", "deep", "--format", "json").model["advice"][0]
    assert ([step["type_this"].split()[:2] for step in best["steps"]], best["engines"], best["cuts_removed"]) == (
        [["splitcheck", "fix"]],
        1,
        2,
    )
