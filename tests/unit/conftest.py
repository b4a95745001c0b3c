"""The quick tests. They import no torch, so they judge and render reports that a release has stored."""

import dataclasses

import pytest

from splitcheck.runner.merge import read_whole
from tests.support import ROOT


@pytest.fixture(scope="session")
def audited():
    """The report of a model in support/models.py, under the four named policies, at block size 1."""
    stored = read_whole(ROOT / "tests/released/7140c57/report.json")
    return lambda name: dataclasses.replace(stored, models=tuple(x for x in stored.models if x.path == f"{name}.pt2"))
