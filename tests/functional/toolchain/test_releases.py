"""Which release answers."""

import pytest

import splitcheck
from splitcheck.core.releases import parse_releases
from splitcheck.errors import UsageError
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install import fetch, hooks, locate
from splitcheck.toolchain.install.upstream import upstream

ONE = ("--min-block-size", 1)


@pytest.fixture
def older(monkeypatch):
    """As if 2.12.1 were installed."""
    own = locate.Location(fetch.fetched("2.12.1").package, fetched=False)
    monkeypatch.setattr(locate, "installed", lambda: own)


def test_an_older_installed_release_answers_and_the_newest_stands_in_for_its_policies(older, pt2):
    def asked(*policies):
        jobs = [request.job for request in make_requests("model.pt2", {"policies": policies})]
        return [(job.toolchain.version, job.policies, job.upgrade_from) for job in jobs]

    assert asked() == [("2.12.1", ["stock"], None)]
    assert asked("stock", "default") == [("2.12.1", ["stock"], None), ("2.15.0", ["default"], "2.12.1")]
    report = splitcheck.audit(pt2("thumbnailer"), "default", gate={"max_engines": 1}, min_block_size=1)
    assert report.exit_code == 0
    assert str(report).count("This needs an upgrade") == 2


def test_an_older_torch_gets_its_own_release_and_a_way_to_the_policies(monkeypatch):
    monkeypatch.setattr(locate, "torch_version", lambda: "2.11.0+cpu")
    assert locate.locate().version == "2.11.0"
    assert "made for this torch" in locate.locate().why
    with pytest.raises(splitcheck.SplitcheckError, match="uv tool install"):
        make_requests("model.pt2", {"policies": "default"})


def test_a_baseline_with_no_release_applies_to_a_named_one(pt2, cli):
    gate = (pt2("side_by_side"), "--baseline", "baseline.json", "--policy", "stock", "--advice", "none", *ONE)
    cli(*gate, "--update-baseline")
    assert cli(*gate, "--release", "2.15").code == 0
    assert cli(*gate, "--release", "2.15", "--set", "torch_executed_ops=aten.exp").code == 1


def test_a_hook_that_has_moved_is_an_error(monkeypatch):
    hooks.check("2.16.0")
    monkeypatch.delattr(upstream("dynamo._compiler"), "restore_reshape")
    hooks.check("2.14.0")
    with pytest.raises(splitcheck.SplitcheckError, match="restore_reshape"):
        hooks.check("2.16.0")


def test_names_of_releases():
    assert parse_releases(["2.12", "2.9.0", "2.12.1", "2.12.0"]) == ["2.9.0", "2.12.0", "2.12.1"]
    with pytest.raises(UsageError, match=r"Choose from: all, 2\.9"):
        parse_releases(["2.8"])
