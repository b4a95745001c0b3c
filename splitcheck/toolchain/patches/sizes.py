"""Changes to how dynamic sizes are treated."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn

from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental import _config as shape_config

from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.patches.capture import intercepted
from splitcheck.toolchain.patches.scoped import replaced


@contextmanager
def symbolically(mode: Any) -> Iterator[None]:
    """Fake tensors keep their dynamic sizes. Some native kernels would freeze those, and others ask if one is 1.

    So does the mode's cache, as it stores a view.
    """
    oblivious = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with mode, enable_python_dispatcher(), oblivious, replaced(mode, "cache_enabled", False):
        yield


def sizes_left_free(shapes: Any, refusal: Exception) -> AbstractContextManager[None]:
    """Raises `refusal` where code branches on a dynamic size, which would narrow its range."""

    def refuse(*_: Any) -> NoReturn:
        raise refusal

    if shapes:
        return replaced(shapes, "_check_frozen", refuse)
    return nullcontext()


def optimum_left_out() -> AbstractContextManager[None]:
    """Preparing an engine's inputs raises where the exported size is past an invented maximum, which hides the plan."""

    def without_optimum(extract: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        found: dict[str, Any] = extract(*args, **kwargs)
        if found["max"]:
            return found
        return found | {"opt": found["min"]}

    return intercepted(upstream("dynamo.partitioning.common"), "extract_var_range_info", without_optimum)
