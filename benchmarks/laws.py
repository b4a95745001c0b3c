"""The laws of a verdict, on generated models: python -m benchmarks.laws [COUNT [FIRST_SEED]] 2>/dev/null"""

import gc
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import splitcheck
from tests.support.generated import laws
from tests.support.generated.models import generate

_FAULTS_IN_A_MODEL = 2
_FLOAT16_IN_ONE_OF = 4
_SAMPLES_IN_ONE_OF = 10
_EXIT_CODES_IN_ONE_OF = 20


def checks(seed, folder):
    """Each law with what it is tried on. The costly ones take some of the models, every other with a fault."""
    specimen = laws.Specimen(seed, folder)
    name = "a sound model agrees" if specimen.compiled.converts else "one that does not convert is no pass"
    yield name, laws.a_sound_model_agrees, specimen
    for planted in specimen.faults(_FAULTS_IN_A_MODEL):
        yield f"a fault at one {planted.place} is no pass", laws.a_planted_fault_is_no_pass, specimen, planted
    if seed % _FLOAT16_IN_ONE_OF == 1 and (half := laws.in_float16(seed, folder)):
        for planted in half.faults(_FAULTS_IN_A_MODEL):
            yield "a fault in float16 is no pass", laws.a_planted_fault_is_no_pass, half, planted
    for name, law, step in (
        ("the order and number of samples", laws.samples_are_a_set_that_only_adds_evidence, _SAMPLES_IN_ONE_OF),
        ("exit codes", laws.only_the_question_decides_the_exit_code, _EXIT_CODES_IN_ONE_OF),
    ):
        turn, rest = divmod(seed, step)
        if not rest:
            yield name, law, specimen, specimen.fault_at("sample") if turn % 2 else None


def main(count=500, first=0):
    torch.set_num_threads(1)  # the command line is forked from this process
    splitcheck.verify(generate(0).program)
    tried = Counter()
    broken = Counter()
    for seed in range(first, first + count):
        gc.collect()
        gc.freeze()  # Torch-TensorRT collects often, and would visit every module each time
        with tempfile.TemporaryDirectory() as folder:
            for name, law, *arguments in checks(seed, Path(folder)):
                tried[name] += 1
                try:
                    law(*arguments)
                except (AssertionError, splitcheck.SplitcheckError) as error:
                    broken[name] += 1
                    print(f"{generate(seed)} breaks '{name}': {error}", flush=True)
    for name, times in tried.items():
        print(f"{name}: held in {times - broken[name]} of {times}")
    print(f"{time.process_time():.0f} s of CPU in this process")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
