"""A seed gives a model, its dynamic sizes, and inputs at any size that it allows."""

import functools
import random
from dataclasses import dataclass

import torch
from torch import nn
from torch.export import Dim

from tests.support.generated import rule_steps  # noqa: F401  (it lists its steps)
from tests.support.generated.steps import STEPS, WIDTH, Step

FAMILIES = ("arithmetic", "views", "writes", "masks", "branches", "state", "sizes", "outputs", "cuts")
"""Those that a model is made of unless others are asked for. None has a step that Torch-TensorRT gets wrong."""
_RANGES = {"batch": (1, 4), "length": (2, 12)}


def generate(seed, families=FAMILIES, most_steps=4):
    """Seeds take the steps in turn, so as many seeds as there are steps reach them all."""
    choices = random.Random(seed)
    table = [step for step in STEPS if step.family in families]
    steps = [table[seed % len(table)], *choices.choices(table, k=choices.randint(1, most_steps - 1))]
    choices.shuffle(steps)
    return chained(steps, seed, choices)


def chained(steps, seed, choices=None):
    """A model of these steps, at sizes that suit them."""
    choices = choices or random.Random(seed)
    sizes = {"batch": choices.randint(2, 3), "length": choices.randint(5, 7)}
    dynamic = choices.choice([(), (), ("batch",), ("length",), ("batch", "length")])
    if any(step.needs_dynamic_sizes for step in steps):
        dynamic = ("batch", "length")
    if any(step.needs_fixed_sizes for step in steps):
        dynamic = ()
    return Generated(seed, tuple(steps), sizes, {name: _RANGES[name] for name in dynamic})


@dataclass(frozen=True, eq=False)
class Generated:
    seed: int
    steps: tuple[Step, ...]
    sizes: dict[str, int]
    """The batch and the length that it is exported with."""
    ranges: dict[str, tuple[int, int]]
    """The least and the most of each size that is dynamic."""

    def __str__(self):
        return f"{self.seed}-{'-'.join(step.name for step in self.steps)}"

    def module(self):
        """A new one, with its state as it is before the first call."""
        return Chain(self.seed, self.steps).eval()

    @property
    def dynamic_shapes(self):
        dims = {name: Dim(name, min=least, max=most) for name, (least, most) in self.ranges.items()}
        axes = {axis: dims[name] for axis, name in enumerate(self.sizes) if name in dims}
        return axes, axes

    @functools.cached_property
    def program(self):
        return torch.export.export(self.module(), self.inputs(), dynamic_shapes=self.dynamic_shapes)

    def inputs(self, draw=0, **sizes):
        """`x` and `keep`, of which no row is all false. Odd draws take the second branch of a `cond`."""
        shape = tuple((self.sizes | sizes).values())
        values = torch.Generator().manual_seed(self.seed * 1000 + draw)
        x = torch.randn(*shape, WIDTH, generator=values)
        keep = torch.rand(shape, generator=values) < 0.7
        keep[:, 0] = True
        return x - x.mean() + (-1) ** draw / 4, keep

    def allowed_sizes(self, draw):
        """Some that its ranges allow, as keywords for `inputs`."""
        choices = random.Random(self.seed * 1000 + draw)
        return {name: choices.randint(*ends) for name, ends in self.ranges.items()}


class Chain(nn.Module):
    """Returns what its last step gave, and then the outputs that the steps added."""

    def __init__(self, seed, steps):
        super().__init__()
        self.seed = seed
        self.steps = steps
        values = torch.Generator().manual_seed(seed)
        self.parts = nn.ModuleList(Parts(values) for _ in steps)

    def forward(self, x, keep):
        choices = random.Random(self.seed)
        values = [x * 1.5]
        outputs = []
        for step, parts in zip(self.steps, self.parts, strict=True):
            values.append(step.run(values[-1], Place(parts, x, keep, choices.choice(values), choices, outputs)))
        return values[-1], *outputs


class Parts(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH, generator=values) / WIDTH**0.5, requires_grad=False)
        self.bias = nn.Parameter(torch.randn(WIDTH, generator=values), requires_grad=False)
        self.register_buffer("state", torch.zeros(WIDTH))


class Place:
    """What one step may use, beside the value that it is handed."""

    def __init__(self, parts, given, keep, earlier, choices, outputs):
        self.weight = parts.weight
        """Its own, WIDTH by WIDTH."""
        self.bias = parts.bias
        self.state = parts.state
        """A buffer of its own, of WIDTH values, which start at zero."""
        self.given = given
        """The model's input `x`."""
        self.keep = keep
        """The model's mask, of the shape (batch, length)."""
        self.earlier = earlier
        """A value that this step or an earlier one was handed."""
        self._choices = choices
        self._outputs = outputs

    def pick(self, *options):
        return self._choices.choice(options)

    def output(self, value):
        """Makes a value of any shape and type one more output of the model."""
        self._outputs.append(value)
