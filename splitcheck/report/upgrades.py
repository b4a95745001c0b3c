"""Offering an upgrade, where a model fails under one release and a newer one in the same run showed no such fault."""

from collections.abc import Sequence
from dataclasses import replace

from splitcheck.core.releases import minor
from splitcheck.report import ModelReport, Result, Status, WayOut


def with_upgrades(models: Sequence[ModelReport]) -> list[ModelReport]:
    return [_with_upgrade(model, [other for other in models if _is_newer(other, model)]) for model in models]


def _is_newer(other: ModelReport, model: ModelReport) -> bool:
    assert other.toolchain and model.toolchain
    is_same_question = other.path == model.path and other.settings == model.settings
    is_same_target = other.toolchain.target == model.toolchain.target
    is_later = minor(other.toolchain.torch_tensorrt) > minor(model.toolchain.torch_tensorrt)
    return is_same_question and is_same_target and is_later


def _with_upgrade(model: ModelReport, newer: list[ModelReport]) -> ModelReport:
    if model.compile_raises and (upgrade := _first_that_passes(newer, "stock")):
        return replace(model, error=f"{model.error} Or upgrade to {upgrade.release}, where it compiles.")
    return replace(model, results=tuple(_result_with_upgrade(result, newer) for result in model.results))


def _result_with_upgrade(result: Result, newer: list[ModelReport]) -> Result:
    upgrade = _first_that_passes(newer, result.policy)
    if upgrade is None:
        return result
    if result.compile_error:
        if result.conversion is None:
            return replace(result, compile_error=f"{result.compile_error}; or upgrade to {upgrade.release}")
        conversion = replace(result.conversion, ways_out=(upgrade, *result.conversion.ways_out))
        return replace(result, conversion=conversion)
    if result.verification and result.verification.check.status == Status.FAILED:
        verification = replace(result.verification, ways_out=(upgrade, *result.verification.ways_out))
        return replace(result, verification=verification)
    return result


def _first_that_passes(newer: list[ModelReport], policy: str) -> WayOut | None:
    for model in newer:
        assert model.toolchain
        for result in model.results:
            if result.policy == policy and _passes_every_check(model, result):
                release = model.toolchain.torch_tensorrt
                if model.toolchain.target == "standard":
                    package = "torch-tensorrt"
                else:
                    package = "torch-tensorrt-rtx"
                command = f"pip install {package}=={release}"
                return WayOut(command, "none", result.engines, result.torch_segments, release)
    return None


def _passes_every_check(model: ModelReport, result: Result) -> bool:
    for check in model.checks_of(result):
        has_nothing_to_check = not result.engines and not check.was_asked_for
        if check.status == Status.FAILED or (check.status == Status.UNCHECKED and not has_nothing_to_check):
            return False
    return True
