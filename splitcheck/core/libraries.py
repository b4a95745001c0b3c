"""Libraries that may be absent. One that is there and fails to load is this machine's fault, and never an answer."""

import importlib
from types import ModuleType

from splitcheck.errors import SplitcheckError, brief


class DoesNotLoad(SplitcheckError):
    """A library is installed, and broken or too large for the memory that is left."""


def does_not_load(library: str, why: str) -> DoesNotLoad:
    return DoesNotLoad(
        f"{library} is installed, and does not load ({why}). That says nothing about the model. "
        "Install it again, or give the process more memory if that is short."
    )


def if_installed(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except Exception as error:  # native libraries raise all kinds
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise does_not_load(name.partition(".")[0], brief(error)) from error
