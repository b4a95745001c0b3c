"""`verify` and `fix` in half precision, on pretrained weights: python -m benchmarks.pretrained [NAME ...]

The weights come from the Hugging Face hub. Text is real, and pictures and sound are seeded and smooth.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import nn

TEXTS = [
    "translate English to German: The old lighthouse keeper climbed the stairs every evening to light the lamp.",
    "summarize: Rain is expected tomorrow.",
]
Made = tuple[nn.Module, tuple[torch.Tensor, ...]]


class Outputs(nn.Module):
    """Calls a model with keywords, and returns some of its outputs by name."""

    def __init__(self, net: nn.Module, inputs: str, outputs: str, **constant: Any) -> None:
        super().__init__()
        self.net = net
        self.inputs = inputs.split()
        self.outputs = outputs.split()
        self.constant = constant

    def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        found = self.net(**dict(zip(self.inputs, inputs, strict=True)), **self.constant)
        return {name: found[name] for name in self.outputs}


def smooth(*shape: int) -> torch.Tensor:
    coarse = torch.randn(1, shape[0] * shape[1], 12, 12, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, shape[2:], mode="bicubic").reshape(shape)


def vision(name: str, kind: Any, outputs: str = "logits", size: int = 224) -> Made:
    return Outputs(kind.from_pretrained(name), "pixel_values", outputs), (smooth(1, 3, size, size),)


def text(name: str, kind: Any, outputs: str = "last_hidden_state", side: str = "right", **constant: Any) -> Made:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    net = Outputs(kind.from_pretrained(name).float(), "input_ids attention_mask", outputs, **constant)
    return net, (tokens.input_ids, tokens.attention_mask)


def whisper() -> Made:
    net = transformers.WhisperModel.from_pretrained("openai/whisper-tiny")
    inputs = smooth(1, 1, 80, 3000)[0] / 3, torch.tensor([[50258, 50259, 50359, 50363]])
    return Outputs(net, "input_features decoder_input_ids", "last_hidden_state", use_cache=False), inputs


CLASSIFIER = transformers.AutoModelForImageClassification
MODELS: dict[str, Callable[[], Made]] = {
    "resnet50": lambda: vision("microsoft/resnet-50", CLASSIFIER),
    "vit": lambda: vision("google/vit-base-patch16-224", CLASSIFIER),
    "whisper": whisper,
    "bert": lambda: text("google-bert/bert-base-uncased", transformers.AutoModel),
    "t5": lambda: text("google-t5/t5-small", transformers.T5EncoderModel),
    "detr": lambda: vision("facebook/detr-resnet-50", transformers.DetrForObjectDetection, "logits pred_boxes", 320),
    "smollm2": lambda: text(
        "HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM, "logits", "left", use_cache=False
    ),
}
SOUND_AS_THEY_ARE = ("resnet50", "vit", "whisper", "bert")
"""These are also verified under autocast, and after `.half()`."""


def save(name: str, folder: Path) -> None:
    net, inputs = MODELS[name]()
    dynamic = (({0: torch.export.Dim("batch", max=8)},),) if name == "resnet50" else None
    inputs = (torch.cat([inputs[0], -inputs[0]]),) if dynamic else inputs
    variants = {name: (net.eval(), inputs)}
    if name in SOUND_AS_THEY_ARE:
        halves = tuple(x.half() if x.is_floating_point() else x for x in inputs)
        variants[f"{name}_half"] = copy.deepcopy(net).half(), halves
    for stem, (module, samples) in variants.items():
        with torch.no_grad():
            torch.export.save(torch.export.export(module, samples, dynamic_shapes=dynamic), folder / f"{stem}.pt2")


def run(*arguments: object) -> tuple[dict[str, Any], float]:
    """The report, and the CPU time that it took."""
    started = os.times()
    command = [sys.executable, "-m", "splitcheck", *map(str, arguments), "--no-cache", "--format", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    ended = os.times()
    seconds = ended.children_user + ended.children_system - started.children_user - started.children_system
    return report["models"][0], seconds


def described(found: dict[str, Any]) -> str:
    errors = ", ".join(f"{x['name']} {x['relative_error'] or float('nan'):.2g}" for x in found["outputs"])
    return f"{found['verdict']} ({errors}) {found['op'] or ''} {found['module']} {found['message']}".strip()


def verified(name: str, folder: Path) -> None:
    path = folder / f"{name}.pt2"
    ways = {".half()": [path.with_stem(f"{name}_half")], "autocast": [path, "--precision", "float16"]}
    for label, arguments in ways.items():
        model, seconds = run("verify", *arguments, "--policy", "stock")
        print(f"{name}, {label}, {seconds:.0f} s:", model["error"] or described(model["results"][0]["verification"]))


def fixed(name: str, folder: Path) -> None:
    path = folder / f"{name}.pt2"
    _, verifying = run("verify", path, "--policy", "stock")
    model, seconds = run("fix", path, "--output", folder / "fixed.pt2", "--precision", "float16")
    fix = model["fix"] or sys.exit(model["error"])
    print(f"{name}, fix, {seconds / verifying:.1f} times verify ({seconds:.0f} s, {verifying:.0f} s)")
    print(f"  {fix['with_settings']}")
    print(f"  {described(fix['verification'])}; {fix['half_share']:.2%} in float16; {fix['settings']}")
    print(f"  in float32: {[kept['module'] for kept in fix['in_float32']]}", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            save(chosen, Path(scratch))
            if chosen in SOUND_AS_THEY_ARE:
                verified(chosen, Path(scratch))
            fixed(chosen, Path(scratch))
