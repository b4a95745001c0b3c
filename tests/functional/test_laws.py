"""The laws of a verdict, on generated models. `benchmarks/laws.py` holds many more to them."""

import pytest

from tests.support.generated import laws
from tests.support.generated.models import generate

pytest.importorskip("tensorrt_rtx")
SEEDS = range(25)
"""They reach every step."""


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: str(generate(seed)))
def test_a_model_agrees_until_a_fault_is_planted(seed, tmp_path):
    specimen = laws.Specimen(seed, tmp_path)
    laws.a_sound_model_agrees(specimen)
    found = specimen.faults(1)
    assert found or not specimen.compiled.converts
    for planted in found:
        laws.a_planted_fault_is_no_pass(specimen, planted)


@pytest.mark.parametrize(("seed", "place"), [(14, "branch"), (17, "call"), (2, "size"), (24, "sample")])
def test_a_fault_can_be_planted_at_each_kind_of_place(seed, place, tmp_path):
    assert laws.Specimen(seed, tmp_path).fault_at(place)


@pytest.mark.parametrize("seed", [2, 4])
def test_a_fault_is_no_pass_in_float16(seed, tmp_path):
    specimen = laws.in_float16(seed, tmp_path)
    laws.a_planted_fault_is_no_pass(specimen, specimen.fault_at("sample"))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "has_fault"), [(14, False), (17, True), (1, True)])
def test_the_order_and_number_of_samples(seed, has_fault, tmp_path):
    specimen = laws.Specimen(seed, tmp_path)
    laws.samples_are_a_set_that_only_adds_evidence(specimen, specimen.fault_at("sample") if has_fault else None)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "has_fault"), [(24, False), (4, True)])
def test_exit_codes(seed, has_fault, tmp_path):
    specimen = laws.Specimen(seed, tmp_path)
    laws.only_the_question_decides_the_exit_code(specimen, specimen.fault_at("sample") if has_fault else None)
