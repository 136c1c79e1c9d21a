"""Central's files are private, and the folder that the user chose for them is left as it is."""

import pytest
from click.testing import CliRunner

from coherer_central import cli
from coherer_central.storage.database import Database
from tests.central.fleet.operating import run

pytestmark = pytest.mark.usefixtures("usual_umask")


def permissions(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}


def test_new_files_are_private_and_old_ones_become_so(tmp_path):
    tmp_path.chmod(0o755)
    database = Database(url := str(tmp_path / "central.db"))
    run(url, "add-node", "north")
    run(url, "backup", tmp_path / "backup")
    with database.try_lock("alerts"):
        made = permissions(tmp_path)
    assert {"central.db-wal", "central.db-shm", "backup"} < made.keys()
    assert set(made.values()) == {0o600}

    for path in (tmp_path / "backup", *tmp_path.glob("central.db*")):
        path.chmod(0o644)
    run(url, "nodes")
    run(str(tmp_path / "new.db"), "restore", tmp_path / "backup")
    assert set(permissions(tmp_path).values()) == {0o600}
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_the_default_folder_is_private(tmp_path):
    names = {"XDG_DATA_HOME": str(tmp_path), "COHERER_DB": None}
    assert CliRunner().invoke(cli.central, ["nodes"], env=names).exit_code == 0
    assert permissions(tmp_path) == {"coherer": 0o700}
