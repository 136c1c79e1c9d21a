import pytest

from tests.support.running import ROOT
from tests.support.servers import Central


@pytest.fixture
def register(tmp_path, monkeypatch):
    """Gives the commands that a test starts a package with these entry points."""

    def register(**entry_points):
        folder = tmp_path / "site" / "stranger-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1.0\n")
        lines = (f"{name} = {value}" for name, value in entry_points.items())
        (folder / "entry_points.txt").write_text("\n".join(["[coherer.protocols]", *lines]))
        monkeypatch.setenv("PYTHONPATH", f"{folder.parent}:{ROOT}")
        return folder.parent

    return register


@pytest.fixture
def central(tmp_path):
    """It starts before any plug-in is installed, as it would on a machine of its own."""
    with Central(f"sqlite:///{tmp_path}/central.db") as server:
        yield server
