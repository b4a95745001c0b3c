"""Keeping the warnings and logs of torch and Torch-TensorRT from the user."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_disabled_to(level: int) -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(level)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def quiet(verbose: bool = False) -> Iterator[None]:
    if verbose:
        yield
        return
    with warnings.catch_warnings(action="ignore"), logging_disabled_to(logging.CRITICAL):
        yield
