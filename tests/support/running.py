"""Quicker ways to run splitcheck, for tests that need neither advice nor a new interpreter."""

import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager

from splitcheck import api
from splitcheck.cli.main import main


def audit_without_advice(model, policies=(), min_block_size=None, settings=None, **options):
    """As `splitcheck.audit`. Advice takes most of an audit's time."""
    return api._run(api._exported(model), api._asked(policies, min_block_size, settings, advice="none", **options))


@contextmanager
def started(*arguments):
    """The command line, in a process and a session of its own, which has torch imported already."""
    process = multiprocessing.get_context("fork").Process(target=_run, args=arguments)
    process.start()
    try:
        yield process
        process.join(60)
    finally:
        process.kill()


def _run(*arguments):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["splitcheck", *map(str, arguments)]
    main()
