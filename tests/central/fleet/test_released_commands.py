"""The commands that a release stored become desired states."""
# ruff: noqa: F811

import contextlib
import sqlite3

import pytest

from coherer_core.uplink.exchange import APPLIED, Change
from coherer_node.state.store import Store
from tests.central.fleet.stations import ReleasedStation, Station, post, states_of
from tests.released.conftest import answers, data, release  # noqa: F401
from tests.released.upgrading import upgraded

STORED = Change(policy="drop-newest", effort="fast", watch=("4840D6",), mission="night")


def stopped_node(kind, folder, said):
    """Return a station with the commands in the state folder of the release's node."""
    station = kind(said["tokens"]["stopped"])
    with contextlib.closing(Store(folder / "stopped", read_only=True)) as store:
        station.remote = store.checkpoint().remote
    return station


@pytest.mark.parametrize(
    ("kind", "db_url"), [(Station, "postgresql"), (ReleasedStation, "sqlite")], indirect=["db_url"]
)
def test_a_node_keeps_its_settings_and_an_old_command_can_be_undone(data, answers, db_url, kind):
    station = stopped_node(kind, data, answers)
    with upgraded(data, db_url, answers["now_ns"]) as central:
        shown = states_of(central, "stopped")
        assert shown.pop("watch") == (["4840D6"], central.get("commands/2")["commands"][0]["state"])
        assert shown == {n: (v, APPLIED) for n, v in STORED.settings.items() if n != "watch"}
        assert not station.exchange(central)
        post(central, "nodes/stopped/commands", max_frames=7)
        station.report(central)
        assert station.remote.change == STORED.then(Change(max_frames=7))
        post(central, "commands/1/undo")
        station.report(central)
        assert station.remote.change == Change(max_frames=7)


@pytest.mark.parametrize(("days", "wanted"), [(0, STORED), (8, Change())])
def test_a_waiting_command_is_sent_until_it_expires(data, answers, tmp_path, days, wanted):
    now_ns = answers["now_ns"] + days * 86_400 * 10**9
    with upgraded(data, f"sqlite:///{tmp_path}/central.db", now_ns) as central:
        station = ReleasedStation(answers["tokens"]["old"])
        station.report(central)
        assert station.remote.change == wanted
        assert states_of(central, "old").keys() == wanted.settings.keys()


@pytest.mark.parametrize("release", ["c767bec"])
def test_a_node_that_refused_an_undo_whole_gets_it_after_the_upgrade(data, answers, tmp_path):
    station = stopped_node(ReleasedStation, data, answers)
    station.remote.results["undo"] = result = "refused: cannot watch 'x'"
    with contextlib.closing(sqlite3.connect(data / "central.db")) as db, db:
        db.execute("UPDATE batches SET undone = 1 WHERE id = 1")
        db.execute("INSERT INTO batches VALUES (6, 0, 'operator', 'stopped', '{}', 1, 0)")
        change = '{"reset":true,"watch":["x"]}'
        db.execute("INSERT INTO commands VALUES ('undo', 2, 0, 0, '', ?, ?, 6)", (change, result))
    with upgraded(data, f"sqlite:///{tmp_path}/central.db", answers["now_ns"]) as central:
        assert states_of(central, "stopped")["policy"] == (None, "pending")
        station.report(central)
        assert station.remote.change == Change()
