"""Lists of nodes as people save them, and the delivery of their tokens."""

import os
import resource
import subprocess

import click
import pytest

from coherer_central import cli
from coherer_central.fleet import access
from coherer_central.fleet.node_lists import read_list
from coherer_central.storage.database import Database
from coherer_core import printing
from coherer_core.errors import InputError
from tests.central.fleet.operating import run, status_of
from tests.support.running import coherer
from tests.support.threaded import ThreadedCentral

ROWS = [["a", "x"], ["b", "y"]]


@pytest.mark.parametrize(
    "text",
    [
        "a,x\nb,y",
        "Node;Site;Group\na;1,5;x\nb;2,5;y\n",
        "```\ngroup,name\nx,a\n\ny,b\n```",
        "Station,Site,Group 1\na,Oslo,x\nb,Bergen,y",
        "ID\tStation_Name\tNode group\n1\ta\tx\n2\tb\ty",
        "Stations,,\n,,\nReceiver,Owner,Groups\na,Ann,x\nb,Bo,y",
        "sep=;\n;Name *;Group (optional)\n;a;x\n;b;y;;",
        "# our nodes\na, x,\n# retired: c\nb, y,",
        "# name,group\na,x\nb,y",
        "| name | group |\n|---|---|\n| a | x |\n| b | y |",
        "name,group\na,x\nname,group\nb,y",
    ],
)
def test_a_header_a_caption_or_a_comment_is_not_taken_for_a_node(text):
    assert read_list(text).rows == ROWS


def test_an_accent_is_one_letter_however_it_was_typed():
    assert read_list("a,c\xf4te\nb,co\u0302te").rows == [["a", "c\xf4te"], ["b", "c\xf4te"]]


def test_the_columns_that_are_not_read_are_named():
    assert read_list("Station,Site\na,x\nb,y") == ([["a"], ["b"]], ["Site"])


@pytest.mark.parametrize(
    "text",
    ["site1,coast\nsite2,coast", "hq,coast\nrx1,coast\nrx2,hills", "Oslo,north\nBergen,west\nMo,x"],
)
def test_a_first_row_like_the_others_is_a_node(text):
    assert read_list(text).rows == [line.split(",") for line in text.splitlines()]


@pytest.mark.parametrize("first", ["station,coast", "Empfänger,Bezirk", "Nom,x", "fleet"])
def test_a_doubtful_first_row_is_refused_until_the_user_says_what_it_is(first):
    text = f"{first}\na,x\nb,y"
    with pytest.raises(InputError, match=r"line 1 .* since .* --header or --no-header"):
        read_list(text)
    assert read_list(text, has_header=False).rows == [first.split(","), *ROWS]
    if "," in first:
        assert read_list(text, has_header=True).rows == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("group,location\nx,1", "no column called name"),
        ("Apparatus,Site,Group\na,Oslo,x", "no column called name"),
        ("Our fleet\nAs of May\n\nNorth Pier,x\nb,y", "like a caption"),
        ("name,name\na,b", "two columns"),
        ("name,group\na,x,y", "line 2 .* more cells"),
        ("name,group\na,x\n,y", "line 3 has no name"),
        ("a\nb\na", "lines 1 and 3"),
        ('a\n"b', "quotes"),
        ("name,group", "1 to 20,000"),
    ],
)
def test_a_list_that_cannot_be_read_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_list(text)


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        yield pipe


def test_no_command_issues_a_token_that_it_cannot_print(tmp_path, closed_pipe, monkeypatch):
    url, listed = str(tmp_path / "central.db"), tmp_path / "nodes.csv"
    listed.write_text("a\nb")
    run(url, "add-operator", "ops")
    (log,) = tmp_path.glob("tokens-*.log")
    before = run(url, "tokens"), run(url, "nodes"), log.read_bytes()
    for words in (
        ["add-node", "a"],
        ["add-nodes", str(listed)],
        ["add-operator", "ann"],
        ["add-join-token"],
        ["rotate", "ops", "--grace-hours", "0"],
        ["login-link", "ops"],
    ):
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout", closed_pipe)
            with pytest.raises(click.ClickException, match=r"Broken pipe\), so none was issued"):
                cli.central.main([*words, "--db", url], standalone_mode=False)
    assert (run(url, "tokens"), run(url, "nodes"), log.read_bytes()) == before


def test_a_reader_that_stalls_or_a_file_that_fills_fails_the_print(tmp_path, monkeypatch):
    monkeypatch.setattr(printing, "READER_WAIT_S", 0.01)
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        with pytest.raises(OSError, match="not being read"):
            printing.print_secret("x" * 2_000_000)
    (path := tmp_path / "node.toml").write_text("[input]\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with path.open("a") as file, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", file)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                printing.print_secret("x" * 2_000_000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "[input]\n"


def test_tokens_reach_a_private_file_whatever_the_output_s_encoding(tmp_path):
    url, listed, saved = tmp_path / "central.db", tmp_path / "nodes.csv", tmp_path / "tokens.csv"
    listed.write_text("Station,Site\r\n東京,Japan\r\n", encoding="utf-8-sig")
    with saved.open("w") as file:
        saved.chmod(0o644)
        coherer(
            "central", "add-nodes", listed, "--db", url, capture_output=False, stdout=file,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
        )  # fmt: skip
    _, (name, token) = (line.split(",") for line in saved.read_text("utf-8").splitlines())
    assert access.holder_of(Database(url), token).name == name == "東京"
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_node_that_cannot_print_its_token_can_join_again(tmp_path, closed_pipe):
    with ThreadedCentral(str(tmp_path / "central.db")) as central:
        words = "join", central.url, "--token", run(central.db, "add-join-token"), "--name", "new"
        outputs = {"capture_output": False, "stdout": closed_pipe, "stderr": subprocess.PIPE}
        assert "taken back" in coherer(*words, status=1, **outputs).stderr
        assert " new " not in run(central.db, "tokens")
        token = coherer(*words).stdout.split('"')[-2]
        assert status_of(central, token) == 200
        headers = {"Authorization": f"Bearer {token}"}
        assert central.client.delete("/api/v1/join", headers=headers).status_code == 409
