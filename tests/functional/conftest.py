import functools
import gc
import json
import os
import sys
from dataclasses import dataclass

import hypothesis
import pytest
import torch

import splitcheck
from splitcheck import api
from splitcheck.cli.main import main
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.upstream import location
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import quiet
from tests.support.models import MODELS

os.environ["SPLITCHECK_NO_CACHE"] = "1"  # many tests patch the code, which no key could know of
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess would compile the source anew
torch.set_num_threads(1)  # the command line forks this process, and a thread pool does not survive that
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
with quiet():
    load(locate())


def pytest_configure():
    if os.environ.get("CI") and not machine.bindings("tensorrt_rtx"):
        raise pytest.UsageError("tensorrt-rtx is missing, so most tests would be skipped. Install it.")


def pytest_collectstart():
    """For the random values that a module makes as it is imported."""
    torch.manual_seed(0)


def pytest_collection_finish():
    """Torch-TensorRT runs the collector often, and each run would visit everything that was imported."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """What earlier modules have left alive would slow every later collection too."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    torch.manual_seed(0)
    if item.get_closest_marker("gpu") and (missing := machine.missing_to_run_engines(location())):
        pytest.skip(missing)
    if item.get_closest_marker("cuda") and not machine.has_gpu():
        pytest.skip("no NVIDIA GPU is visible to torch")


@pytest.fixture(scope="session")
def pt2(tmp_path_factory):
    """The file of a model in support/models.py, exported once."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def path(name):
        torch.manual_seed(0)
        torch.export.save(MODELS[name](), folder / f"{name}.pt2")
        return folder / f"{name}.pt2"

    return path


@pytest.fixture(scope="session")
def audited(pt2):
    """A model's report under the four named policies, at block size 1. Advice takes most of the time."""

    @functools.cache
    def report(name, advice="none"):
        return api._run(str(pt2(name)), {"settings": {"min_block_size": 1}, "advice": advice})

    return report


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def model(self):
        return self.json["models"][0]

    @property
    def words(self):
        """Both streams, with no line breaks to get in the way of a search."""
        return " ".join(f"{self.out} {self.err}".split())


@pytest.fixture(scope="session")
def warm(pt2):
    """A first run imports and caches a good deal. Every worker that is forked later inherits that."""
    splitcheck.audit(pt2("dynamic_batch"), min_block_size=1, gate={"require_verify": True})
    gc.freeze()


@pytest.fixture
def cli(warm, monkeypatch, capfd, tmp_path):
    """The command line, in an empty working folder. It runs in this process, so that torch is imported once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["splitcheck", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code, *capfd.readouterr())

    return run
