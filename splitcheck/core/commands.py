"""What each command stands for, on the command line and in Python."""

from typing import Any, Literal

Command = Literal["build", "verify", "time", "drift", "fix"]


def command_options(command: Command) -> dict[str, Any]:
    """What a command other than the audit adds to the options that it is given."""
    return {command: True, "advice": "none"} | ({"policies": "stock"} if command == "fix" else {})
