"""Comparing, excusing and the verdict, on plain tensors. Each excuse is also shown where it must refuse."""

import itertools

import pytest
import torch
from torch.fx import Graph

from splitcheck.graph.guards import broken_guard
from splitcheck.stages.verify.deciding.closeness import mismatch
from splitcheck.stages.verify.deciding.compare import Expected, Limits, Part, compare
from splitcheck.stages.verify.deciding.excuses import Evidence, excuse
from splitcheck.stages.verify.deciding.findings import Findings, Mismatch
from splitcheck.stages.verify.deciding.ties import Candidates, Choice, Flips
from splitcheck.stages.verify.deciding.verdict import CaseResult, verdict
from splitcheck.stages.verify.explaining import absolute_limits

t = torch.tensor
HALF = Limits(0.01)
ONES = torch.ones(100)
NODE = Graph().call_function(torch.ops.aten.neg.default)
INDICES = {0: Part(is_exact=True)}


def compared(wanted, got, limits=HALF, **more):
    return compare(Expected("output", wanted, limits, **more), got)


def joined(large, small, got_small, limits=HALF):
    labels = t([0] * len(large) + [1] * len(small), dtype=torch.int16)
    parts = {0: Part("boxes"), 1: Part("scores")}
    return compared(torch.cat([large, small]), torch.cat([large, got_small]), limits, labels=labels, parts=parts)


def fails(comparison, evidence=None):
    return excuse(comparison, evidence or Evidence()).fault is not None


@pytest.mark.parametrize(("factor", "is_a_fault"), [(1.009, False), (1.011, True), (0, True)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e6])
def test_the_error_is_relative_at_any_scale(scale, factor, is_a_fault):
    found = compared(ONES * scale, ONES * scale * factor)
    assert found.output.relative_error == pytest.approx(abs(factor - 1), rel=1e-3)
    assert found.output.absolute_error == pytest.approx(abs(factor - 1) * scale, rel=1e-3)
    assert fails(found) == is_a_fault


@pytest.mark.parametrize(
    ("wanted", "got", "says"),
    [
        (ONES, ONES[1:], "has the shape [99]"),
        (t([1.0, 2]), t([1.0, torch.nan]), "1 new NaN"),
        (t([1.0, -torch.inf]), t([1.0, torch.inf]), "1 new NaN"),
        (t([1.0, torch.nan]), t([1.0, 2]), "lacks a NaN"),
    ],
)
def test_no_limit_covers_another_shape_or_nan(wanted, got, says):
    assert says in excuse(compared(wanted, got, Limits(own=9, absolute=1e9)), Evidence()).fault


def test_indices_are_exact_unless_the_user_allows_a_share():
    wanted = torch.arange(1000)
    got = wanted + (wanted == 999)
    assert fails(compared(wanted, got, Limits(absolute=5), parts=INDICES))
    assert not fails(compared(wanted, got, Limits(own=0.001), parts=INDICES))
    assert not fails(compared(wanted, got))


def test_a_piece_shows_its_real_error():
    scores = torch.full((9,), 0.1)
    found = joined(ONES * 640, scores, scores * 1.087)
    assert found.output.relative_error == pytest.approx(0.087, rel=1e-3)
    assert found.output.piece == "the values from scores"
    assert fails(found)


def test_a_piece_that_should_be_zeros_hides_behind_no_other():
    assert fails(joined(ONES * 640, torch.zeros(9), torch.full((9,), 0.3)))
    assert not fails(joined(ONES * 640, torch.zeros(9), torch.full((9,), 0.001)))


def test_a_mask_hides_no_error():
    mask = (torch.arange(100) % 2) * -1e4
    assert fails(compared(ONES + mask, ONES * 1.1 + mask))
    assert not fails(compared(ONES + mask, ONES * 1.001 + mask))


def test_one_joined_number_near_zero_is_excused_with_both_figures():
    found = excuse(joined(ONES, t([0.001]), t([0.0015])), Evidence())
    assert found.fault is None
    assert found.output.relative_error == pytest.approx(0.5)
    assert found.output.excuse.startswith("0.0005 of the values")


@pytest.mark.parametrize(
    "comparison",
    [
        joined(ONES, t([0.001, 0.001]), t([0.0015, 0.0015])),
        joined(ONES * 640, t([0.5]), t([0.55])),
        joined(ONES, t([0.001]), t([0.0015]), Limits(own=0.01)),
        compared(t([0.001]), t([0.0015])),
    ],
    ids=["two numbers", "a large difference", "the user's limit", "a lone output"],
)
def test_where_no_number_near_zero_is_excused(comparison):
    assert fails(comparison)


def test_an_absolute_limit_covers_only_differences_within_it():
    limits = Limits(0.01, absolute=0.01)
    found = excuse(compared(t([0.1, 0.1]), t([0.105, 0.095]), limits), Evidence())
    assert found.output.relative_error == pytest.approx(0.05)
    assert found.output.excuse == "0 without the differences of at most 0.01"
    assert fails(compared(t([0.1, 0.1]), t([0.105, 0.12]), limits))


def test_noise_excuses_only_the_piece_that_float64_moves():
    found = joined(ONES, ONES / 9, ONES / 8)
    assert not fails(found, Evidence(in_float64=joined(ONES, ONES / 9, ONES / 8.8)))
    assert fails(found, Evidence(in_float64=joined(ONES, ONES / 9, ONES / 8.99)))
    assert fails(found, Evidence(in_float64=compared(ONES, ONES * 2)))
    assert fails(joined(ONES, ONES / 9, ONES / 8, Limits(own=0.01)), Evidence(in_float64=found))


def test_after_an_overflow_one_value_in_many_is_a_fault():
    wanted = torch.ones(100_000)
    got = wanted.index_fill(0, t(7), 0)
    assert not fails(compare(Expected("output", wanted, HALF), got))
    assert fails(compare(Expected("output", wanted, HALF), got, has_overflowed=True))


TIES = Evidence([Flips("round", 1, 100)], compared(ONES, ONES * 1.001))


def test_near_ties_stand_in_the_headline_with_both_figures():
    found = verdict([CaseResult("a", [excuse(compared(ONES, ONES * 2.2), TIES)])], Findings())
    assert found.verdict == "agrees"
    assert found.headline == "agrees, though output has an error of 1.2 (0.001 without near ties)"
    assert found.excuse in found.check.message
    assert found.notes == ("Near ties change 1 of 100 results of round.",)


@pytest.mark.parametrize(
    ("limits", "evidence"),
    [
        (HALF, Evidence([], TIES.without_ties)),
        (HALF, Evidence(TIES.flips, None)),
        (HALF, Evidence(TIES.flips, compared(ONES, ONES * 1.1))),
        (HALF, Evidence([*TIES.flips, Flips("gt", 9, 100, objection="too many")], TIES.without_ties)),
        (Limits(own=0.5), TIES),
    ],
    ids=["no flip", "no second run", "still wrong", "an objection", "the user's limit"],
)
def test_where_near_ties_excuse_nothing(limits, evidence):
    assert fails(compared(ONES, ONES * 2.2, limits), evidence)


@pytest.mark.parametrize(("total", "flipped", "are_rare"), [(1000, 10, True), (1000, 11, False), (5, 1, True)])
def test_flips_must_be_rare(total, flipped, are_rare):
    restored, flips = Choice("round", torch.zeros(total)).restored((torch.arange(total) < flipped).float())
    assert not restored.any()
    assert flips.count == flipped
    assert (flips.objection is None) == are_rare


@pytest.mark.parametrize(
    ("picks", "says"), [([1, 0], None), ([0, 3], "worse by"), ([0, 0], "picked twice"), ([0, 99], "no candidate's")]
)
@pytest.mark.parametrize("masked", [0, 20])
def test_picks_must_be_about_as_good(picks, says, masked):
    candidates = Candidates(t([10, 9.99, 5, 1, 0, 0, 0] + [-3e5] * masked).double())
    objection = candidates.objection(t([0, 1]), t(picks))
    assert objection is None if says is None else says in objection


SOUND = [compared(ONES, ONES)]
RESULTS = {
    "agrees": [CaseResult("sound", SOUND)],
    "unchecked": [
        CaseResult("nothing compared"),
        CaseResult("an obstacle", SOUND, obstacle="no bindings"),
        CaseResult("not simulated", SOUND, engine=Findings(unchecked={NODE: "no simulation"})),
    ],
    "differs": [
        CaseResult("wrong output", [compared(ONES, ONES * 2)]),
        CaseResult("raises", engine=Findings({NODE: Mismatch("it raises", is_fatal=True)})),
        CaseResult("wrong lowering", SOUND, lowering=Findings({NODE: Mismatch("1 value differs")})),
    ],
}


def test_the_verdict_is_the_worst_case_in_any_order():
    ranked = [(rank, word, result) for rank, (word, results) in enumerate(RESULTS.items()) for result in results]
    for chosen in itertools.permutations(ranked, 3):
        results = [result for *_, result in chosen]
        found = verdict(results, Findings())
        assert found.verdict == max(chosen, key=lambda entry: entry[0])[1]
        assert found.outputs == verdict(results[::-1], Findings()).outputs
        assert [result.is_proof for result in results] == [word == "agrees" for _, word, _ in chosen]


def test_an_output_with_no_values_in_any_case_proves_nothing():
    empty = CaseResult("dark", [compared(ONES[:0], ONES[:0])])
    assert not empty.is_proof
    assert verdict([empty], Findings()).verdict == "unchecked"
    assert verdict([empty, *RESULTS["agrees"]], Findings()).verdict == "agrees"


def test_what_no_one_case_shows_still_counts():
    assert verdict(RESULTS["agrees"], Findings(unchecked={NODE: "no run took it"})).verdict == "unchecked"
    assert verdict(RESULTS["agrees"], Findings({NODE: Mismatch("narrowed")})).verdict == "differs"


def test_the_flag_is_offered_only_for_differences_that_are_small():
    loud = CaseResult("loud", [compared(t([11.0]), t([11.001]))])

    def offered(got):
        return list(absolute_limits([loud, CaseResult("near zero", [compared(t([0.118]), t([got]))])]))

    assert offered(0.115) == ["output=0.006"]
    assert offered(0.9) == offered(torch.nan) == offered(0.118) == []


def test_a_guard_is_read_and_never_run():
    guards = ["(L['x'].size()[1] % 4) == 0", "__import__('os').abort()", "L['y'].size()[0] == 9", "9**9**9 < 0"]
    assert broken_guard(guards, {"x:1": 6}) == "(x:1 % 4) == 0"
    assert broken_guard(guards, {"x:1": 8}) is None


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex_numbers_in_half_precision_are_compared():
    wanted, other = (t([1 + 2j, last]).to(torch.complex32) for last in (3j, 4j))
    assert mismatch(wanted, wanted.clone(), 0.01) is None
    assert mismatch(wanted, other, 0.01).message == "1 of 2 values differs"
    assert not compared(wanted, wanted.clone()).fault
    assert compared(wanted, other).fault
