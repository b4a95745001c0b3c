"""The terms and tasks that `splitcheck explain` knows. docs/glossary.md is written from the terms."""

from typing import NamedTuple

TERMS = {
    "engine": "A part of the model that TensorRT compiles, and runs as one unit.",
    "segment": "A stretch of the model that runs in one place: an engine, or PyTorch. `2 + 1` means two engines and "
    "one PyTorch segment.",
    "cut": "A hand-over from one segment to the next. Each costs time, and TensorRT cannot optimise across it.",
    "fallback": "An operator that runs in PyTorch. Its reason says why it is in no engine.",
    "lowering": "Torch-TensorRT's first step, which rewrites the model into simpler operators.",
    "partition": "Its second step, which sorts the operators into segments; also the result of that.",
    "converter": "The code that turns one operator into TensorRT layers, in the third step. It can fail on an operator "
    "that the partitioner accepted.",
    "policy": "A choice of rules for antialiased resizes and for uint8, the two commonest causes of a cut in an image "
    "model.",
    "stock": "The policy that changes nothing: what a plain `compile()` gives you today.",
    "emulated": "A result that needs a rule which your Torch-TensorRT lacks, and which splitcheck supplied. You get it "
    "only by compiling inside `splitcheck.policy(...)`.",
    "taps": "How many input pixels an antialiased resize blends, along one axis, into one output pixel. The more it "
    "shrinks an image, the more taps.",
    "autocast": "Torch-TensorRT's way of running a float32 model in half precision: it casts the inputs of every step "
    "that you have not excluded. `--precision float16` switches it on, except in `splitcheck fix`, which writes the "
    "casts into the file.",
    "recipe": "The settings, the device and the ranges with which `splitcheck fix` checked its file. They are stored "
    "in the file, and `--recipe` uses them.",
    "estimate": "What `--gpu NAME` gives: ranges of milliseconds for the engines, PyTorch and the cuts, worked out "
    "from shapes and a data sheet. It is no measurement, and gates nothing.",
    "gate": "Limits that a model must meet. splitcheck exits 1 where it does not, which stops a deploy in CI.",
    "unchecked": "splitcheck could not check this here. It never counts as checked and passed.",
}


class Guide(NamedTuple):
    summary: str
    commands: tuple[str, ...]
    also_called: tuple[str, ...]


GUIDES = {
    "exporting": Guide(
        "splitcheck reads an exported program. Export the module that you compile, with the inputs that you call it "
        "with. torch_tensorrt.compile(module) exports in the same way, so the answers hold for it. torch.compile cuts "
        "a model differently: compile the export instead, with the call that `splitcheck fix` prints.",
        ("program = splitcheck.export(model.eval(), (frames,))", 'torch.export.save(program, "model.pt2")'),
        ("export", "splitcheck.export", "torch.export", "torch.compile", "torch-tensorrt.compile", "compile", "pt2"),
    ),
    "half-precision": Guide(
        "float16 ends at 65504 and keeps about three digits, so a model can compile cleanly and give zeros or NaN. "
        "Export in float32, and let `fix` find the few steps that must stay in float32.",
        (
            "splitcheck verify model.pt2 --precision float16",
            "splitcheck fix model.pt2 --output fixed.pt2 --precision float16",
        ),
        ("autocast", "precision", "float16", "fp16", "bfloat16", "half"),
    ),
    "quantised": Guide(
        "A ModelOpt export is compared with its own graph without the quantisers, so the error includes what "
        "quantising cost. For any other way of quantising, name the float model.",
        ("splitcheck verify int8.pt2", "splitcheck verify int8.pt2 --reference float.pt2"),
        ("quantized", "quantization", "int8", "fp8", "modelopt", "reference"),
    ),
    "ci": Guide(
        "Give the gate the settings that you compile with, and the limits that you need. It needs no GPU. "
        "Exit code 1 means that the model failed, and 3 that it could not be checked.",
        ("splitcheck model.pt2 --max-engines 1 --max-torch-segments 0 --require-verify",),
        ("gate", "gating"),
    ),
    "upgrading": Guide(
        "Each release cuts and converts a model differently. Ask for two, and the report shows what changes.",
        ("splitcheck verify model.pt2 --policy stock --release 2.12 --release 2.15",),
        ("upgrade", "release", "releases"),
    ),
    "failed-verdict": Guide(
        "`differs` names the first step that goes wrong: after lowering, in an engine, or by losing precision on the "
        "way to an output. `unchecked` names what could not be run. `fix` looks for a file and settings that agree.",
        ("splitcheck fix model.pt2 --output fixed.pt2",),
        ("verdict", "verify", "differs", "unchecked"),
    ),
    "shipping": Guide(
        "A model that compiles can still fail to save, or lose its state as a bare engine. Name the way that you ship.",
        ("splitcheck model.pt2 --ship-as saved", "splitcheck model.pt2 --ship-as engine"),
        ("ship-as", "save", "saved"),
    ),
}
"""By the name of the page in docs/guides."""
