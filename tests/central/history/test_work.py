"""The work of a request follows its answer, and that of maintenance the rows that it removes.

Work is counted in steps of SQLite's virtual machine, which do not depend on the computer's load.
"""

import contextlib
import csv
import typing

import pytest
import sqlalchemy as sa

from coherer_bench.benchmarks import route_scaling
from coherer_bench.benchmarks.route_scaling import NOW_NS, Caller, Size, fill
from coherer_central import maintenance
from coherer_central.history import export, gaps, positions, scans
from coherer_central.ingest.rows import Retention
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_central.storage.tiers import DAY_NS, HOUR_NS

pytestmark = pytest.mark.long

SMALL = Size(nodes=2, minutes=15)
LATELY = f"from_ns={NOW_NS - 600 * 10**9}"
EXPORTS = [f"/api/v1/export/{name}.csv" for name in typing.get_args(export.Export)]
READS = [*EXPORTS, "/api/v1/drops", "/api/v1/targets"]
URLS = [
    *(f"{path}?{query}" for path in READS for query in (LATELY, f"{LATELY}&node=node0")),
    *(f"{path}?from_ns=0&to_ns={2**62}" for path in EXPORTS),
    *(f"/api/v1/nodes/node0/{path}?{LATELY}" for path in ("gaps", "series")),
    f"/api/v1/missions?{LATELY}",
    "/drops?node=node0",
    "/targets?node=node0",
]


@contextlib.contextmanager
def counting(database):
    """Yield a list that gains an entry for every ten steps."""
    steps = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    sa.event.listen(database.engine, "checkout", count)
    yield steps
    sa.event.remove(database.engine, "checkout", count)
    database.engine.dispose()


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    """A small history, one that is 10 times as long, and one with 10 times the nodes."""
    found = []
    for size in (SMALL, SMALL._replace(minutes=150), SMALL._replace(nodes=20)):
        database = Database(tmp_path_factory.mktemp("history") / "central.db")
        fill(database, size)
        found.append((database, Caller(database)))
    return found


def use_small_pages(monkeypatch):
    for module, name in (
        (scans, "PAGE_ROWS"), (export, "PAGE_ROWS"), (scans, "KEYS_AT_ONCE"),
        (positions, "PAGE_POINTS"), (gaps, "FEW_GAPS"),
    ):  # fmt: skip
        monkeypatch.setattr(module, name, 100)


@pytest.mark.parametrize("url", URLS)
def test_work_grows_no_faster_than_the_answer(histories, url, monkeypatch):
    use_small_pages(monkeypatch)
    measured = []
    for database, caller in histories:
        with counting(database) as steps:
            size = len(caller.ask(url).raise_for_status().content)
        measured.append((len(steps), size))
    (small_steps, small_size), *larger = measured
    if "positions" in url and LATELY in url:
        del larger[0]  # a range also reads the hours just before it, which the small history lacks
    for steps, size in larger:
        assert steps <= 2 * small_steps * max(size / small_size, 1)


@pytest.mark.parametrize("path", EXPORTS)
def test_an_export_has_the_same_rows_in_pages_of_any_size(histories, path, monkeypatch):
    _, caller = histories[1]
    url = f"{path}?from_ns={NOW_NS - 2 * HOUR_NS}"
    whole = caller.ask(url).text.splitlines()
    use_small_pages(monkeypatch)
    assert caller.ask(url).text.splitlines() == whole
    of_both = caller.ask(f"{url}&node=node0&node=node1").text.splitlines()
    assert sorted(of_both) == sorted(whole)
    assert len(set(whole)) == len(whole) > 400


def test_the_tallies_export_has_every_tally(histories):
    lines = histories[2][1].ask("/api/v1/export/tallies.csv?from_ns=0").text.splitlines()
    heard = [int(row["messages"]) for row in csv.DictReader(lines) if row["target"][0] == "0"]
    assert sum(heard) == 20 * 180 * route_scaling.TARGETS_OF_A_NODE * 20


def test_a_page_of_gaps_is_the_same_whether_its_range_has_few_or_many(histories, monkeypatch):
    def pages():
        url, found = f"/api/v1/nodes/node0/gaps?from_ns={NOW_NS - HOUR_NS}&limit=70", []
        while url:
            answer = histories[1][1].ask(url).json()
            url, found = answer["next"], [*found, answer["gaps"]]
        return found

    few = pages()
    use_small_pages(monkeypatch)
    assert pages() == few
    assert sum(map(len, few)) == 240


def test_totals_over_all_nodes_read_no_node_s_rows(histories):
    steps = []
    for database, caller in histories[0], histories[2]:
        with counting(database) as counted:
            caller.ask("/api/v1/missions?from_ns=0").raise_for_status()
        steps.append(len(counted))
    assert steps[1] <= 1.2 * steps[0]


@pytest.mark.parametrize(
    ("url", "status", "text"),
    [
        (f"/api/v1/targets?q={'%25_' * 8000}", 200, '{"targets":[]}'),
        ("/api/v1/targets?q=%25", 200, '{"targets":[]}'),
        (f"/api/v1/nodes/node0/series?from_ns=0&to_ns={2**62}", 200, "bucket_s"),
        (f"/api/v1/drops?from_ns=0&to_ns={2**62}", 200, "were lost"),
        (f"/api/v1/targets?from_ns=0&to_ns={2**62}&node=node0", 200, "000002"),
        ("/drops?last=1000000000&page=by-node.999999999", 200, "were lost"),
        ("/api/v1/nodes/node0/gaps?limit=1000000", 400, "1000"),
        ("/api/v1/drops?worst=1000000", 400, "300"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_an_extreme_request_is_answered_or_refused_with_little_work(histories, url, status, text):
    database, caller = histories[1]
    with counting(database) as steps:
        answer = caller.ask(url)
    assert (answer.status_code, text in answer.text) == (status, True)
    assert len(steps) < 500


def test_maintenance_with_nothing_to_do_reads_as_little_of_a_large_history(histories):
    steps = []
    for database, _ in histories:
        with counting(database) as counted:
            assert not maintenance.prune(database, Retention(), NOW_NS)
        steps.append(len(counted))
    assert max(steps) <= 1.5 * steps[0]


@pytest.mark.parametrize("days", [1, 4, 500])
def test_a_turn_of_maintenance_costs_as_much_whatever_is_left_to_do(tmp_path, monkeypatch, days):
    monkeypatch.setattr(maintenance, "ROWS_AT_ONCE", 10)
    monkeypatch.setattr(maintenance, "TURN_S", 0)
    steps = []
    for nodes in (3, 30):
        fill(database := Database(tmp_path / f"{nodes}.db"), Size(nodes, minutes=5))
        with database.reading() as db:
            before = db.scalar(sa.select(sa.func.count()).select_from(tables.tallies))
        with counting(database) as counted:
            assert maintenance.prune(database, Retention(), NOW_NS + days * DAY_NS)
        with database.reading() as db:
            after = db.scalar(sa.select(sa.func.count()).select_from(tables.tallies))
        assert before - after in (10, 20)
        steps.append(len(counted))
    assert steps[1] <= 2 * steps[0]


def test_the_benchmark_finds_every_route_and_export(histories, capsys, monkeypatch):
    caller = histories[0][1]
    paths = set(caller.paths())
    documented = caller.ask("/openapi.json").json()["paths"]
    assert {path for path in documented if "{" not in path and "get" in documented[path]} < paths
    assert {*EXPORTS, "/api/v1/export/raw.parquet", "/drops", "/targets/000002"} < paths
    monkeypatch.setattr(route_scaling, "QUERIES", route_scaling.QUERIES[2:3])
    monkeypatch.setattr(route_scaling, "REPEATS", 1)
    monkeypatch.setitem(route_scaling.SAMPLES, "target", "000001")
    route_scaling.main(small=Size(nodes=1, minutes=9))
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(paths)
