import pytest

from command import Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(autouse=True)
def _away_from_real_homes(tmp_path, monkeypatch):
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path / "no-server"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
