"""Whether each fixed file is the same model, over generated ones: python -m benchmarks.fixed_files [COUNT [FIRST]]

It exits 1 for a file that differs by more than its stated cost, or for a rule that no model reached.
"""

import gc
import sys
from collections import Counter

from splitcheck import SplitcheckError
from splitcheck.stages.fix.rules import RULES
from tests.support.generated.models import generate
from tests.support.generated.same_model import FAMILIES, breaches, fixed


def main(count: int = 500, first: int = 0) -> int:
    reached: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    for seed in range(first, first + count):
        model = generate(seed, FAMILIES, most_steps=2)
        gc.collect()
        gc.freeze()  # Torch-TensorRT runs the collector often
        try:
            rules, file = fixed(model)
        except SplitcheckError as error:
            print(f"{model}: no file. {error}", flush=True)
            outcomes["got no file"] += 1
            continue
        found = list(breaches(model, rules, file))
        for breach in found:
            print(breach, flush=True)
        print(f"{model}: {', '.join(sorted(rules)) or 'no rewrite'}", file=sys.stderr)
        reached.update(rules)
        outcomes["differ" if found else "are the same" if rules else "needed no rewrite"] += 1
    print(f"Of {count} models:", ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    print("Models for each rule:", ", ".join(f"{name} {reached[name]}" for name in RULES))
    return int(outcomes["differ"] > 0 or reached.keys() != RULES.keys())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
