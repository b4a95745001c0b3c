"""Which validators the test models get a refusal from, and what splitcheck says: python -m benchmarks.refusals"""

import splitcheck
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.upstream import converter_registry
from splitcheck.toolchain.patches.importing import load
from tests.support.refusals import REFUSALS

load(locate())
registry = converter_registry()
always = registry.ConverterSupport(None).capability_validator
validated = [
    registry.ConverterRegistry.qualified_name_or_str(target).removeprefix("torch.ops.")
    for target, entries in registry.DYNAMO_ATEN_CONVERTERS.items()
    for entry in entries
    if entry.capability_validator is not always
]
refused = set()
for name, case in REFUSALS.items():
    report = splitcheck.audit(case.program(), "stock", min_block_size=1, settings=case.settings)
    print(name)
    for fallback in report.models[0].results[0].fallbacks:
        refused.add(fallback.op)
        for reason in fallback.reasons:
            print(f"    {fallback.op}: {reason.code}: {reason.message}")
print(f"\n{sum(op in refused for op in validated)} of {len(validated)} registrations with a validator are covered.")
print("Not covered:", ", ".join(sorted(set(validated) - refused)))
