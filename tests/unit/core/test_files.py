import pytest

from splitcheck.core import files


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (target := tmp_path / "report").write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
