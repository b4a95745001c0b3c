"""One suite per model and one case per policy. GitLab drops repeated case names, so each name is unique."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from splitcheck.render.blocks import titled
from splitcheck.render.document import footer, model_blocks
from splitcheck.render.sections.gate_blocks import rule_of, verdict
from splitcheck.render.terminal import render_blocks
from splitcheck.report import ModelReport, Report
from splitcheck.report.human_text import printable, title


def render(report: Report) -> str:
    root = Element("testsuites", name="splitcheck")
    seen: Counter[str] = Counter()
    ending = list(footer(report))
    for model in report.models:
        name = printable(title(model))
        seen[name] += 1
        if seen[name] != 1:
            name = f"{name} ({seen[name]})"
        suite = SubElement(root, "testsuite", name=name)
        _cases(suite, name, model)
        SubElement(suite, "system-out").text = render_blocks([*model_blocks(model), *ending], width=120)
        _count(suite)
    _count(root)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _cases(suite: Element, name: str, model: ModelReport) -> None:
    def case(label: str) -> Element:
        return SubElement(suite, "testcase", classname=name, name=f"{name} [{printable(label)}]")

    if model.error is not None:
        SubElement(case("audit"), "error", message=printable(model.error)).text = printable(model.error)
        return
    labels: dict[str | None, str] = {
        result.policy: f"{result.policy}, emulated" if result.rests_on_emulation else result.policy
        for result in model.results
    }
    if model.onnx:
        labels[None] = "onnx"
    elif any(violation.policy is None for violation in model.gate.violations):
        labels[None] = "model"
    for policy, label in labels.items():
        element = case(label)
        found = [
            printable(f"{titled(rule_of(violation), violation.source)}: {violation.message}")
            for violation in model.gate.violations
            if violation.policy == policy
        ]
        if found:
            SubElement(element, "failure", message=found[0]).text = "\n".join(found)
        elif policy and model.gate.policies and policy not in model.gate.policies:
            SubElement(element, "skipped", message="the gate does not cover this policy")
        if policy in model.gate.policies:
            SubElement(element, "system-out").text = printable(verdict(model))


def _count(element: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
