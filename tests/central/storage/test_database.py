"""`--db` takes the path of an SQLite file, or a URL."""

import pytest
from click.testing import CliRunner

from coherer_central.cli import central
from coherer_central.storage.database import Database
from coherer_core.errors import InputError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def run(*words, **options):
    result = CliRunner().invoke(central, words, catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    ("given", "file"),
    [
        ("central.db", "central.db"),
        ("{here}/a b/central.db", "a b/central.db"),
        ("~/central.db", "home/central.db"),
        ("a?b/100%25 c?mode=ro#.db", "a?b/100%25 c?mode=ro#.db"),
        ("postgresql.db", "postgresql.db"),
        ("./sqlite:x.db", "sqlite:x.db"),
        ("sqlite:///central.db", "central.db"),
        ("sqlite:///{here}/central.db", "central.db"),
    ],
)
def test_a_path_or_a_url_names_an_sqlite_file(tmp_path, given, file):
    given, file = given.format(here=tmp_path), tmp_path / file
    file.parent.mkdir(exist_ok=True)
    run("add-node", "north", "--db", given)
    assert file.is_file()
    run("backup", str(backup := file.with_name("backup")), "--db", given)
    run("restore", str(backup), "--db", f"{given}2")
    assert "north" in run("nodes", env={"COHERER_DB": f"{given}2"})
    with Database(given).try_lock("alerts") as has_lock:
        assert has_lock


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("absent/central.db", "there is no folder .*absent"),
        ("sqlite:///absent/central.db", "there is no folder absent"),
        (".", "is a folder"),
        ("sqlite:/central.db", "looks like a URL"),
        ("sqlite:central.db", "looks like a URL"),
        ("sqlite://central.db", "names no file"),
        (":memory:", "looks like a URL"),
        ("postgresql//ops:secret@127.0.0.1/coherer", "looks like a URL"),
        ("postgresql:/ops:secret@127.0.0.1/coherer", "looks like a URL"),
        ("postgress://ops:secret@127.0.0.1/coherer", "neither sqlite nor postgresql"),
    ],
)
def test_a_missing_folder_or_a_mistyped_url_is_explained_and_makes_no_file(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause) as raised:
        Database(given)
    assert "secret" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []
