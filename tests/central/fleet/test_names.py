"""One rule for the names of nodes, streams, groups and operators."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa

from coherer_central import spelling
from coherer_central.fleet import access, names, roster
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.errors import InputError
from tests.central.fleet.operating import run
from tests.support.servers import report, upload
from tests.support.threaded import ThreadedCentral

O_CYRILLIC = "\N{CYRILLIC SMALL LETTER O}"
UNFIT = [
    "", " ", "\u00a0", "\u3164", "\u2800", " north", "north ", "north\u3000", "a  b", "a \u00a0b",
    "nor\u200bth", "nor\u200dth", "nor\u00adth", "\u202ehtron", "north\ufe0f", "a\tb", "a\x85b",
    "a\u2028b", "a\0", "\udcff", "\u0301a", "..", "n" * 65,
]  # fmt: skip
HONEST = [
    "north", "North Pier 2", "site-1", "site-l", "site-i", "SITE I", "SITE L", "stern", "stem",
    "node10", "node1O", "Zürich", "Zurich", "São Paulo", "Москва", "Київ-main", "Αθήνα", "東京",
    "東京\u3000本社", "악기", "아끼", "القاهرة", "ירושלים", "दुःख", "กรุงเทพ", "O'Hare", "a/b",
    "ایستگاه\u200cها", "ශ්\u200dරී", "\u2744\ufe0f pole",  # noqa: RUF001
]  # fmt: skip


@pytest.mark.parametrize("name", UNFIT, ids=ascii)
def test_a_blank_padded_or_invisible_name_is_refused(name):
    with pytest.raises(InputError, match="cannot be a name, since it"):
        spelling.check_spelling(name)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("north", "NORTH"),
        ("north", f"n{O_CYRILLIC}rth"),
        ("north", "\uff4e\uff4f\uff52\uff54\uff48"),
        ("north", "\u039d\u039fR\u03a4\u0397"),
        ("cape", "\u0441\u0430\u0440\u0435"),
        ("Москва", "москва"),
        ("Москва", "M\u043ecква"),  # noqa: RUF001
        ("Zürich", unicodedata.normalize("NFD", "Zürich")),
        ("Straße", "STRASSE"),
        ("Oslo", "OsIo"),
        ("a b", "a\u00a0b"),
        ("a-b", "a\u2010b"),
        (" north\u200b", "north"),
    ],
    ids=ascii,
)
def test_look_alikes_share_a_key(name, other):
    assert spelling.look_keys(name) & spelling.look_keys(other)


def test_honest_names_in_any_script_are_enrolled_side_by_side(db_url):
    with Database(db_url).writing() as db:
        assert list(roster.enrol(db, [[name, name] for name in HONEST], 1)) == HONEST
        assert roster.groups(db) == {name: [name] for name in HONEST}


def test_every_way_to_get_a_name_has_the_same_rule(db_url, tmp_path):
    with ThreadedCentral(db_url) as central:
        run(db_url, "add-node", "north", "--group", "north")
        run(db_url, "add-operator", "north")
        headers = {"Authorization": f"Bearer {run(db_url, 'add-join-token')}"}
        listed = tmp_path / "nodes.csv"
        for name, cause in ((f"n{O_CYRILLIC}rth", "looks like"), ("a\u200bb", "U.200B")):
            listed.write_text(f"name,group\nnew,{name}", encoding="utf-8")
            for words in (
                ("add-node", name),
                ("add-node", "new", "--group", name),
                ("add-nodes", listed),
                ("add-operator", name, "--read-only"),
                ("add-join-token", "--group", name),
                ("group", name, "north"),
            ):
                with pytest.raises(InputError, match=cause):
                    run(db_url, *words)
        for name in ("north:sea", "south:sea", "south\ua789sea", "North", "\u3164", "", "a\0"):
            answer = central.client.post("/api/v1/join", json={"name": name}, headers=headers)
            assert answer.status_code == 409, name
        listed.write_text("name\neast\nEast")
        with pytest.raises(InputError, match="'East' looks like the node 'east'"):
            run(db_url, "add-nodes", listed)
        assert [node["name"] for node in central.get("nodes")["nodes"]] == ["north"]
        run(db_url, "revoke", "north", "--operator")
        assert run(db_url, "add-operator", "North").startswith("operator_")


def test_names_from_before_the_rule_keep_working_and_lock_no_stream_out(db_url):
    database, old = Database(db_url), ["south:sea", "south ", "South", "south"]
    with database.writing() as db:
        db.execute(tables.nodes.insert(), [{"name": n, "start": "", "added_ns": 1} for n in old])
    for name in old:
        assert access.holder_of(database, run(db_url, "add-node", name)).name == name
    streams = []
    with database.reading() as db:
        for stream in ("sea", "air", "Air", "\u3164") * 2:
            streams.append(names.stream_name(db, "south", stream, streams))
    assert streams == ["south:sea (2)", "south:air", "south:Air (2)", "south:<U+3164>"] * 2


def test_a_stream_reports_although_an_older_node_has_its_name(db_url):
    with ThreadedCentral(db_url) as central:
        with central.database.writing() as db:
            db.execute(tables.nodes.insert(), {"name": "south:sea", "start": "", "added_ns": 1})
        token, sent = central.add_node("south"), upload(report(messages=7))
        body = msgspec.json.encode(msgspec.structs.replace(sent, stream="sea"))
        assert [central.post(token, body, "identity").status_code for _ in range(2)] == [200, 200]
        assert central.get("drops", node="south")["total"]["messages"] == 7
        listed = {node["name"] for node in central.get("nodes")["nodes"]}
        assert listed == {"south:sea", "south:sea (2)"}


def test_of_look_alikes_that_join_at_once_only_one_is_enrolled(db_url):
    database = Database(db_url)

    def join(name, token):
        try:
            with database.writing() as db:
                return bool(roster.join(db, token, name, 1))
        except InputError:
            return False

    alike = ["north", "north", "North", "NORTH", "nortH"]
    tokens = [run(db_url, "add-join-token") for _ in alike]
    with ThreadPoolExecutor(len(alike)) as threads:
        assert sum(threads.map(join, alike, tokens)) == 1


def test_a_join_and_a_check_of_a_token_do_no_more_work_in_a_larger_fleet(tmp_path):
    def steps(count):
        database, taken = Database(tmp_path / f"{count}.db"), []
        with database.writing() as db:
            roster.enrol(db, [[f"n{n}", f"g{n}"] for n in range(count)], 1)
            token = access.new_token(db, access.Role.JOIN, "coast", 1)

        def count_steps(connection, *_):
            connection.set_progress_handler(lambda: taken.append(1), 1)

        sa.event.listen(database.engine, "checkout", count_steps)
        with database.writing() as db:
            issued = roster.join(db, token, "new", 1)
        assert access.holder_of(database, issued).name == "new"
        return len(taken)

    assert steps(2000) < 1.2 * steps(20)
