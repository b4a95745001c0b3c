"""Offering an upgrade, where a model fails under one release and a newer one in the same run showed no such fault."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from splitcheck.core.releases import minor
from splitcheck.report import ModelReport, Result, WayOut


def with_upgrades(models: Sequence[ModelReport]) -> list[ModelReport]:
    return [_with_upgrade(model, [other for other in models if _is_newer(other, model)]) for model in models]


def _is_newer(other: ModelReport, model: ModelReport) -> bool:
    assert other.toolchain and model.toolchain
    is_same_question = (other.path, other.settings) == (model.path, model.settings)
    is_same_target = other.toolchain.target == model.toolchain.target
    is_later = minor(other.toolchain.torch_tensorrt) > minor(model.toolchain.torch_tensorrt)
    return is_same_question and is_same_target and is_later and not other.unreliable


def _with_upgrade(model: ModelReport, newer: list[ModelReport]) -> ModelReport:
    if model.compile_raises and (way := _first(newer, "stock", _compiles)):
        return replace(model, error=f"{model.error} Or upgrade to {way.release}, where it compiles.")
    return replace(model, results=tuple(_result_with_upgrade(result, newer) for result in model.results))


def _result_with_upgrade(result: Result, newer: list[ModelReport]) -> Result:
    conversion, verification = result.conversion, result.verification
    if result.compile_error and (way := _first(newer, result.policy, _compiles)):
        if conversion is None:
            return replace(result, compile_error=f"{result.compile_error}; or upgrade to {way.release}")
        return replace(result, conversion=replace(conversion, ways_out=(way, *conversion.ways_out)))
    if verification and verification.verdict == "differs" and (way := _first(newer, result.policy, _agrees)):
        return replace(result, verification=replace(verification, ways_out=(way, *verification.ways_out)))
    return result


def _first(newer: list[ModelReport], policy: str, is_cured: Callable[[Result], bool]) -> WayOut | None:
    for model in newer:
        for result in model.results:
            if result.policy == policy and is_cured(result) and model.toolchain:
                release = model.toolchain.torch_tensorrt
                package = "torch-tensorrt" if model.toolchain.target == "standard" else "torch-tensorrt-rtx"
                command = f"pip install {package}=={release}"
                return WayOut(command, "none", result.engines, result.torch_segments, release)
    return None


def _compiles(result: Result) -> bool:
    differs = result.verification and result.verification.verdict == "differs"
    return not result.compile_error and not differs and (result.converts or not result.engines)


def _agrees(result: Result) -> bool:
    return result.verification is not None and result.verification.verdict == "agrees"
