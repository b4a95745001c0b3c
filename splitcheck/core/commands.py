"""What each command stands for, on the command line and in Python."""

from typing import Any, Literal


def command_options(command: Literal["build", "verify", "time", "drift", "fix"]) -> dict[str, Any]:
    """What a command other than the audit adds to the options that it is given."""
    return {command: True, "advice": "none"} | ({"policies": "stock"} if command == "fix" else {})
