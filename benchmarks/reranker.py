"""A pretrained reranker in float16 on 200 pairs, with one absolute limit: python -m benchmarks.reranker

The passages are from Python's language reference, as the standard library ships it. The questions are our own.
"""

import copy
from pydoc_data.topics import topics

import torch
import transformers

import splitcheck
from benchmarks.pretrained import Outputs
from splitcheck.report import Verification

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
INPUTS = "input_ids token_type_ids attention_mask"
LONGEST = 96
QUESTIONS = {
    "try": "how do I catch an exception",
    "for": "how does a for loop iterate over a sequence",
    "with": "what does a context manager do",
    "import": "how is a module imported",
    "function": "when are default parameter values evaluated",
    "class": "how is a class defined",
    "comparisons": "how are two objects compared",
    "naming": "what is the scope of a variable",
    "assignment": "how does assignment to a target work",
    "formatstrings": "how do I format a number in a string",
}


def pairs() -> list[tuple[torch.Tensor, ...]]:
    """For each question, the 20 longest paragraphs on its topic and the next, so the scores span their range."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    found = []
    for topic, following in zip(QUESTIONS, [*list(QUESTIONS)[1:], "types"], strict=True):
        paragraphs = f"{topics[topic]}\n\n{topics[following]}".split("\n\n")
        for passage in sorted(paragraphs, key=len)[-20:]:
            tokens = tokenizer(QUESTIONS[topic], passage, truncation=True, max_length=LONGEST, return_tensors="pt")
            found.append(tuple(tokens[name] for name in INPUTS.split()))
    return found


def verified(net: torch.nn.Module, samples: list[tuple[torch.Tensor, ...]], **options: object) -> Verification:
    length = {1: torch.export.Dim("length", min=8, max=LONGEST)}
    program = splitcheck.export(net, samples[0], dynamic_shapes=((length,) * 3,))
    found = splitcheck.verify(program, "stock", inputs=samples, **options).models[0].results[0].verification
    failing = sum(case.verdict != "agrees" for case in found.cases)
    print(f"{found.headline}; {failing} of {len(found.cases)} cases fail;", *found.absolute_limits, flush=True)
    return found


if __name__ == "__main__":
    trained = Outputs(transformers.AutoModelForSequenceClassification.from_pretrained(NAME), INPUTS, "logits").eval()
    half = copy.deepcopy(trained).half()
    samples = pairs()
    (limit,) = verified(half, samples, reference=trained).absolute_limits
    verified(half, samples, reference=trained, gate={"max_absolute_error": [limit]})
    print("With one attention head of 72 switched off:")
    half.net.bert.encoder.layer[2].attention.output.dense.weight.data[:, :32] = 0
    verified(half, samples[::10], reference=trained, gate={"max_absolute_error": [limit]})
