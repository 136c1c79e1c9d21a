import pytest

from coherer_central.satellite import copies, naming, passes, stations
from coherer_queues.ledger.journal import Journal
from coherer_queues.queue.ranking import LIKELY_CHANCE
from tests.harness.fleet_sim import satellites

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    simulation = satellites.Simulation(tmp_path_factory.mktemp("satellites"), seed=1)
    with simulation.central.serving():
        assert list(simulation.play()) == []
        yield simulation


def test_all_that_central_says_about_passes_agrees_with_the_truth(played):
    assert list(played.check()) == []


def align_no_clock(patch):
    add = copies._Block.add_station
    patch.setattr(copies._Block, "_offset", lambda *_: None)
    patch.setattr(copies._Block, "add_station", lambda block, own, _: add(block, own, None))


def take_a_repeat_for_a_copy(patch):
    patch.setattr(copies, "REPEATED_WITHIN_NS", 10 * copies.REPEATED_WITHIN_NS)


def keep_each_name_apart(patch):
    patch.setattr(naming, "identities", lambda heard_at, *_: {key: key for key in heard_at})


def cut_a_pass_at_its_link_s_range(patch):
    patch.setattr(passes, "MAX_GROWTH_NS", 0)


def overlook_a_station_that_was_off(patch):
    patch.setattr(stations, "SLACK_S", 3600)


def list_only_the_stations_with_tallies(patch):
    patch.setattr(stations.Stations, "receiving", lambda *_: [])


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (align_no_clock, "packets, and not"),
        (take_a_repeat_for_a_copy, "The export of BEACON lacks"),
        (keep_each_name_apart, "packets, and not"),
        (cut_a_pass_at_its_link_s_range, "that was linked early lacks"),
        (overlook_a_station_that_was_off, "0.0 s off"),
        (list_only_the_stations_with_tallies, "has no row for far"),
    ],
)
def test_the_simulation_finds_a_bug_put_into_central(played, monkeypatch, fault, finding):
    fault(monkeypatch)
    assert any(finding in text for text in played.check())


def test_the_simulation_finds_a_node_that_tallies_only_likely_frames(tmp_path, monkeypatch):
    tally = Journal.tally_lost

    def tally_likely(journal, frames, messages):
        tally(journal, frames, messages * (frames["chance"] >= LIKELY_CHANCE))

    monkeypatch.setattr(Journal, "tally_lost", tally_likely)
    wrong = list(satellites.run(tmp_path, seed=1))
    assert any("For WEAK at throttle, central has 0 to 0 packets lost" in text for text in wrong)
