"""A restore revives no token, and no node needs a visit after it."""

import shutil
import sqlite3
import tarfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from coherer_central.fleet import access
from coherer_central.storage.database import Database
from coherer_core.errors import InputError
from tests.central.fleet.operating import run, status_of
from tests.support.running import ROOT
from tests.support.servers import SECOND
from tests.support.threaded import ThreadedCentral

STILL_VALID = {"ops", "north", "join", "rotated anew", "late", "in grace", "grace anew"}


@pytest.fixture(autouse=True)
def no_other_database(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.delenv("COHERER_DB", raising=False)


def place(tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    return str(tmp_path / folder / "central.db")


def history(url, backup):
    """Make a backup, end tokens in every way, and return all the tokens by a label."""
    made = {name: run(url, "add-node", name) for name in ("north", "stolen", "retired", "rotated")}
    made |= {"ops": run(url, "add-operator", "ops"), "gone": run(url, "add-operator", "gone")}
    made |= {"viewer": run(url, "add-operator", "viewer", "--read-only")}
    made |= {"join": run(url, "add-join-token"), "leaked": run(url, "add-join-token")}
    made |= {"in grace": run(url, "add-node", "grace")}
    run(url, "backup", backup)
    for name in ("gone", "viewer", "stolen"):
        run(url, "revoke", name)
    run(url, "revoke", "--id", access.token_hash_of(made["leaked"])[: access.ID_CHARACTERS])
    run(url, "retire", "retired")
    made["rotated anew"] = run(url, "rotate", "rotated", "--grace-hours", 0)
    made["grace anew"] = run(url, "rotate", "grace", "--grace-hours", 1)
    return made | {"late": run(url, "add-node", "late")}


def working(url, made, later_s=0):
    database, at_ns = Database(url), time.time_ns() + later_s * SECOND
    return {label for label, token in made.items() if access.holder_of(database, token, at_ns)}


def test_a_restore_has_the_tokens_of_today_and_no_login(db_url, tmp_path):
    old = Database(db_url)
    cookie = access.log_in(old, run(db_url, "add-operator", "ann"), time.time_ns())
    made, new = history(db_url, tmp_path / "backup"), place(tmp_path, "new")
    said = run(new, "restore", tmp_path / "backup")
    assert "7 tokens (join, node grace, node retired, node rotated, node stolen, operator g" in said
    assert "added: 3 tokens (node grace, node late, node rotated)" in said
    assert working(new, made) == working(db_url, made) == STILL_VALID
    assert working(new, made, later_s=3601) == STILL_VALID - {"in grace"}
    assert access.logged_in(Database(new), cookie, time.time_ns()) is None

    run(new, "revoke", "ops")
    run(third := place(tmp_path, "third"), "restore", tmp_path / "backup")
    assert working(third, made) == STILL_VALID - {"ops"}


@pytest.mark.parametrize("fate", ["deleted", "damaged"])
def test_the_log_of_tokens_outlives_the_database(db_url, tmp_path, fate):
    made = history(old := place(tmp_path, "old"), tmp_path / "backup")
    for path in (tmp_path / "old").glob("central.db*"):
        path.unlink()
    if fate == "damaged":
        Path(old).write_bytes(b"noise" * 999)
    run(db_url, "restore", tmp_path / "backup")
    assert working(db_url, made) == STILL_VALID
    with ThreadedCentral(db_url) as central:
        labels = "north", "rotated anew", "late", "stolen"
        assert [status_of(central, made[label]) for label in labels] == [200, 200, 200, 401]


def test_with_no_record_every_token_is_held_until_it_is_reinstated(db_url, tmp_path):
    if db_url.startswith("sqlite"):
        made = history(place(tmp_path, "old"), tmp_path / "backup")
        shutil.rmtree(tmp_path / "old")
    else:
        server = sa.create_engine(db_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with server.connect() as db:
            db.exec_driver_sql("CREATE DATABASE dropped")
            made = history(db_url.rpartition("/")[0] + "/dropped", tmp_path / "backup")
            db.exec_driver_sql("DROP DATABASE dropped WITH (FORCE)")
    said = run(db_url, "restore", tmp_path / "backup")
    assert "refused until reinstated: 10 tokens" in said
    assert working(db_url, made) == set()
    assert run(db_url, "tokens").count("held since a restore") == 10
    with ThreadedCentral(db_url) as central:
        assert [status_of(central, made[name]) for name in ("north", "stolen")] == [401, 401]
        assert central.client.get("/login", params={"token": made["gone"]}).status_code == 401
        for name in ("stolen", "retired", "rotated"):
            run(db_url, "revoke", name)
        assert run(db_url, "reinstate", "grace") == "reinstated 1 held token of grace"
        assert run(db_url, "reinstate", "--all-nodes") == "reinstated 1 held token of all nodes"
        assert [status_of(central, made[name]) for name in ("north", "stolen")] == [200, 401]
    assert run(db_url, "reinstate", "ops") == "reinstated 1 held token of ops"
    assert working(db_url, made) == {"north", "in grace", "ops"}


def test_a_damaged_log_is_not_believed_and_a_moved_database_can_be_named(tmp_path):
    made = history(place(tmp_path, "old"), backup := tmp_path / "backup")
    (log,) = (tmp_path / "old").glob("tokens-*.log")
    log.write_bytes(log.read_bytes().replace(b'"endings":', b"\0", 1))
    with Database(place(tmp_path, "old")).reading() as db:
        db.execute(sa.text("VACUUM INTO :path"), {"path": place(tmp_path, "moved")})
    for path in (tmp_path / "old").glob("central.db*"):
        path.unlink()
    run(held := place(tmp_path, "held"), "restore", backup)
    assert working(held, made) == set()

    run(other := place(tmp_path, "other"), "add-node", "north")
    with pytest.raises(InputError, match="another fleet's"):
        run(new := place(tmp_path, "new"), "restore", backup, "--old-db", other)
    run(new, "restore", backup, "--old-db", place(tmp_path, "moved"))
    assert working(new, made) == STILL_VALID


@pytest.mark.parametrize("release", ["d18d3e8", "c767bec"])
def test_a_token_that_a_release_revoked_stays_revoked(release, tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests" / "released" / f"{release}.tar.xz") as archive:
        (member,) = (m for m in archive if m.name.endswith("central.db"))
        stored = archive.extractfile(member).read()
    old, backup = Path(place(tmp_path, "old")), tmp_path / "backup"
    for path in (old, backup):
        path.write_bytes(stored)
    with sqlite3.connect(old) as db:
        db.execute("DELETE FROM tokens WHERE name = 'stopped'")
    run(held := place(tmp_path, "held"), "restore", backup)
    monkeypatch.setenv("COHERER_DB", str(old))
    run(new := place(tmp_path, "new"), "restore", backup)
    assert " stopped " in run(held, "tokens")
    listed = run(new, "tokens")
    assert (" killed " in listed, " stopped " in listed, "held" in listed) == (True, False, False)
    with pytest.raises(InputError, match="looks like the node 'killed'"):
        run(new, "add-node", "Killed")
