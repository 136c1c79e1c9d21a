import itertools

import pytest

from coherer_central.alerts import episodes, symptoms
from coherer_central.history import timeline
from coherer_central.ingest.starts import DecoderProcesses
from coherer_queues.ledger import journal
from tests.harness.fleet_sim import scenes
from tests.harness.fleet_sim.run import Simulation


def findings(folder, days, minutes, questions):
    simulation = Simulation(folder, nodes=4, seed=1)
    with simulation.central.serving():
        return simulation, list(itertools.islice(simulation.run(days, minutes, questions), 500))


@pytest.mark.long
def test_every_view_and_every_alert_agrees_with_the_truth_through_days_of_trouble(tmp_path):
    simulation, wrong = findings(tmp_path, days=5, minutes=5, questions=80)
    assert wrong == []
    assert simulation.answers["silent in an overload"] > 0
    every = [*scenes.SCENES, *filter(None, scenes.CENTRAL_SCENES)]
    assert simulation.played.keys() == {scene.__name__ for scene in every}


def file_a_job_under_its_first_frame(patch):
    by_bucket = journal.by_bucket
    patch.setattr(
        journal, "by_bucket", lambda f: [(*first[:2], slice(None)) for first in by_bucket(f[:1])]
    )


def count_what_both_copies_settle(patch):
    change = DecoderProcesses.change
    patch.setattr(
        DecoderProcesses, "change", lambda *a, skipped=None, **values: change(*a, **values)
    )


def take_an_absent_node_for_silence(patch):
    patch.setattr(timeline, "LISTENING_SLACK_S", 3600)


def vouch_for_a_weak_target(patch):
    patch.setattr(timeline, "_would_notice", lambda *_: True)


def vouch_for_no_target(patch):
    patch.setattr(timeline, "_would_notice", lambda *_: False)


def forget_all_but_the_last_seconds(patch):
    patch.setattr(episodes, "LOOK_BACK_CALMS", 0.5)


def blame_nodes_for_central_s_absence(patch):
    silence = symptoms.silence
    patch.setattr(symptoms, "silence", lambda node, after_s, _, now: silence(node, after_s, 0, now))


@pytest.mark.parametrize(
    ("fault", "scene", "finding"),
    [
        (file_a_job_under_its_first_frame, scenes.overload, "the series at"),
        (count_what_both_copies_settle, scenes.twins, "the API has"),
        (take_an_absent_node_for_silence, scenes.crash, "wrong: no node listened"),
        (vouch_for_a_weak_target, scenes.overload, "wrong: the target sent"),
        (vouch_for_no_target, scenes.overload, "got a definite answer"),
        (forget_all_but_the_last_seconds, scenes.waves, "an alert is missing"),
        (blame_nodes_for_central_s_absence, scenes.overload, "an alert was not due"),
    ],
)
@pytest.mark.long
def test_the_simulation_finds_a_bug_put_into_the_product(
    tmp_path, monkeypatch, fault, scene, finding
):
    for deck in ("SCENES", "OVERLAPPING_SCENES"):
        monkeypatch.setattr(scenes, deck, [scene])
    restarting = fault is blame_nodes_for_central_s_absence
    monkeypatch.setattr(scenes, "CENTRAL_SCENES", [scenes.central_restart if restarting else None])
    fault(monkeypatch)
    assert any(finding in text for text in findings(tmp_path, days=1, minutes=2, questions=6)[1])
