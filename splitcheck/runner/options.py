"""How a whole run is carried out."""

from typing import Annotated

from pydantic import Field

from splitcheck.core.fields import EVERY_COMMAND, Flag, Section

_Seconds = Annotated[float, Field(ge=0.001, allow_inf_nan=True)]


class RunOptions(Section):
    jobs: Annotated[int | None, Field(ge=1), Flag("N", names=("--jobs", "-j"))] = None
    """Models to work on at once."""
    timeout: Annotated[_Seconds | None, Flag("SECONDS", EVERY_COMMAND)] = None
    """Give up on a model after this long."""
    update_baseline: Annotated[bool, Flag()] = False
    """Record this run in the baseline."""
    verbose: Annotated[bool, Flag(None, EVERY_COMMAND, ("--verbose", "-v"))] = False
    """Show the report's small print, upstream warnings, and tracebacks."""
    no_cache: Annotated[bool, Flag(commands=EVERY_COMMAND)] = False
    """Neither read nor write cached results. SPLITCHECK_NO_CACHE=1 does the same."""
    in_this_process: bool = False
    """For the Python API: use no worker where the caller's process can answer, since its converters are at hand."""
    record_command: str = "update_baseline=True"
    """What the user would type to update the baseline."""
