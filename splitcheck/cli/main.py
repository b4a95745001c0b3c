"""The commands and their options."""

import difflib
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import splitcheck
from splitcheck.cli.flags import Compile, Formats, Gating, Output, Values, with_groups
from splitcheck.cli.streams import standard_streams
from splitcheck.errors import SplitcheckError, UsageError, brief
from splitcheck.jobs import AdviceDepth
from splitcheck.wording import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Models = Annotated[list[str], Argument(metavar="MODEL.pt2...", help="Files written by torch.export.save.")]
Capability = Annotated[
    str | None, Option(metavar="X.Y", help="The GPU to build for where there is none. The default is 8.9.")
]
Advice = Annotated[
    AdviceDepth,
    Option(help="How hard to look for remedies. deep also tries `fix`, which lowers again."),
]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Audit where Torch-TensorRT splits an exported model, why, and what to change.

    `splitcheck MODEL.pt2 [OPTIONS]` is short for `splitcheck audit MODEL.pt2 [OPTIONS]`; see `splitcheck audit --help`.

    Exit codes: 0 passed, 1 a gate failed, 2 wrong usage, 3 could not do it.
    """
    if version:
        print(f"splitcheck {splitcheck.__version__}")
        raise typer.Exit


@app.command()
@with_groups
def audit(
    models: Models,
    gating: Gating,
    compile: Compile,
    output: Output,
    advice: Advice = "quick",
    compute_capability: Capability = None,
) -> None:
    """Count the engines under each policy, and explain each fallback."""
    from splitcheck.cli import run

    run.models(
        models,
        run.options(compile, gating, compute_capability=compute_capability),
        compile,
        gating,
        output,
        advice=advice,
    )


@app.command()
@with_groups
def batch(
    config: Annotated[Path, Argument(metavar="AUDITS.yaml", help="The models, and a gate for each.")],
    gating: Gating,
    compile: Compile,
    output: Output,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Take the I-th of N parts of the list, counting from 1.")
    ] = None,
    advice: Advice = "quick",
) -> None:
    """Audit the models of a YAML file. Options given here override it."""
    from splitcheck.cli import run

    run.config(config, shard, compile, gating, output, advice=advice)


@app.command()
@with_groups
def merge(reports: Annotated[list[Path], Argument(metavar="REPORT.json...")], output: Output) -> None:
    """Join JSON reports, such as shards, into one of any format."""
    from splitcheck.batch import shards
    from splitcheck.cli.output import deliver, destinations

    where = destinations(output, reports)
    deliver(shards.merge(reports), where)


@app.command()
@with_groups
def build(
    models: Models, gating: Gating, compile: Compile, output: Output, compute_capability: Capability = None
) -> None:
    """Build every engine. With no GPU, TensorRT-RTX builds on the CPU."""
    from splitcheck.cli import run

    run.models(
        models, run.options(compile, gating, build=True, compute_capability=compute_capability), compile, gating, output
    )


@app.command()
@with_groups
def time(
    models: Models,
    values: Values,
    gating: Gating,
    compile: Compile,
    output: Output,
    rounds: Annotated[int | None, Option(metavar="N", help="Samples of each variant. The default is 30.")] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Untimed calls first. The default is 10.")] = None,
    cuda_graphs: Annotated[bool, Option("--cuda-graphs", help="Run the compiled variants with CUDA graphs.")] = False,
    max_ms: Annotated[float | None, Option(metavar="MS", help="Fail on a longer median.")] = None,
    min_speedup: Annotated[
        float | None, Option(metavar="X", help="Fail unless the whole interval of the speed-up is above this.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="X", help="Fail on a larger difference from eager PyTorch.")
    ] = None,
) -> None:
    """Time eager against split against fused. Needs a GPU."""
    from splitcheck.cli import run

    limits = {"max_ms": max_ms, "min_speedup": min_speedup, "max_error": max_error}
    asked = run.options(
        compile, gating, values, limits, time=True, rounds=rounds, warmup=warmup, cuda_graphs=cuda_graphs
    )
    run.models(models, asked, compile, gating, output)


@app.command()
@with_groups
def drift(
    models: Models,
    values: Values,
    gating: Gating,
    compile: Compile,
    output: Output,
    image: Annotated[
        list[str] | None, Option(metavar="FILE", help="An image or tensor to use, not seeded bytes. Repeatable.")
    ] = None,
    model_outputs: Annotated[
        bool, Option("--model-outputs", help="Also run the model on the CPU with each resize swapped.")
    ] = False,
    onnx: Annotated[
        str | None, Option(metavar="FILE", help="An ONNX export whose Resize nodes must agree with the model.")
    ] = None,
    write_onnx: Annotated[Path | None, Option(metavar="FILE", help="Write a corrected copy of the ONNX file.")] = None,
    max_uint8_flips: Annotated[
        float | None, Option(metavar="0..1", help="Fail if fusing changes a larger share of pixels.")
    ] = None,
) -> None:
    """Show what each resize does to the numbers."""
    from splitcheck.cli import run

    if write_onnx and not onnx:
        raise UsageError("--write-onnx needs --onnx.")
    limits = {"max_uint8_flips": max_uint8_flips}
    asked = run.options(
        compile, gating, values, limits, drift=True, images=image, model_outputs=model_outputs, onnx=onnx
    )
    run.models(models, asked, compile, gating, output, corrected_onnx=write_onnx)


@app.command()
@with_groups
def fix(
    model: Annotated[str, Argument(metavar="MODEL.pt2")],
    output: Annotated[Path, Option(metavar="OUT.pt2", help="Where to write the rewritten program.")],
    values: Values,
    compile: Compile,
    formats: Formats = None,
) -> None:
    """Rewrite the model so that today's Torch-TensorRT fuses it."""
    from splitcheck.cli import run

    gating = Gating(policies=["stock"])
    run.models([model], run.options(compile, gating, values), compile, gating, Output(formats), fix_output=output)


@app.command()
def explain(reason: Annotated[str | None, Argument(metavar="[REASON]")] = None) -> None:
    """Say what a reason means and what to do, or list them all."""
    from splitcheck.cli.output import show
    from splitcheck.render.catalogue import explanation

    show(explanation(reason))


@app.command()
def doctor() -> None:
    """Show what is installed, and what can run here."""
    from splitcheck.cli.doctor import examine
    from splitcheck.cli.output import show

    blocks, healthy = examine()
    show(blocks)
    raise typer.Exit(0 if healthy else SplitcheckError.exit_code)


@standard_streams()
def main() -> None:
    try:
        app(_with_command(sys.argv[1:]), prog_name="splitcheck")
    except SplitcheckError as error:
        for line in str(error).split("\n"):
            print(f"splitcheck: {printable(line)}", file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception as error:  # Python's own exit code for a crash is 1, which would read as a failed gate
        if {"--verbose", "-v"} & set(sys.argv):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"splitcheck failed: {printable(brief(error))}. Run with --verbose for the traceback.", file=sys.stderr)
        sys.exit(SplitcheckError.exit_code)


def _with_command(arguments: list[str]) -> list[str]:
    commands = [each.callback.__name__ for each in app.registered_commands if each.callback]
    if not arguments or arguments[0] in (*commands, "-h", "--help", "--version"):
        return arguments
    if (
        arguments[0].isalpha()
        and not Path(arguments[0]).exists()
        and (close := difflib.get_close_matches(arguments[0], commands, 1, 0.7))
    ):
        raise UsageError(f"There is no command or file '{arguments[0]}'. Did you mean '{close[0]}'?")
    return ["audit", *arguments]
