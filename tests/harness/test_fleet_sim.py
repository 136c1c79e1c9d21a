import itertools
from dataclasses import replace

import pytest

from coherer_central.alerts import episodes, symptoms
from coherer_central.history import coverage, pauses, picture, timeline, tracking
from coherer_central.ingest import reach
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
    met = "holes", "pauses", "shared", "targets of one node", "targets on the map"
    assert min(simulation.compared[case] for case in (*met, "holes that were lost")) > 0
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


def take_every_pause_for_a_hole(patch):
    patch.setattr(pauses, "LEAST_ALIKE", 5)


def take_a_hole_for_an_absence(patch):
    patch.setattr(pauses, "LONGEST_HOLE_S", 60)


def give_a_node_s_figures_to_another(patch):
    by_node = tracking._by_node
    patch.setattr(tracking, "_by_node", lambda p, *a: by_node(replace(p, nodes=p.nodes[::-1]), *a))


def blame_blind_time_for_every_hole(patch):
    blind = timeline.Verdict(timeline.State.BLIND, "the radio gave no samples")
    patch.setattr(timeline.Timeline, "seconds_by_verdict", lambda _, span: {blind: span.seconds})


def compare_only_the_chosen_nodes(patch):
    patch.setattr(coverage, "replace", lambda chosen, **_: chosen)


def forget_the_date_line(patch):
    measure = reach.distance_and_bearing
    patch.setattr(reach, "distance_and_bearing", lambda a, b, c, d: measure(a, abs(b), c, d))


def show_an_older_position(patch):
    last_leg = picture._last_leg
    patch.setattr(picture, "_last_leg", lambda points: last_leg(points)[::-1])


def keep_a_target_that_has_gone(patch):
    patch.setattr(picture, "STREAMING_KEPT_S", 420)


@pytest.mark.long
def test_the_simulation_finds_bugs_in_the_fleet_s_figures(tmp_path, monkeypatch):
    """One run serves for all the bugs, since all but one are in the reading of the history."""
    for deck in ("SCENES", "OVERLAPPING_SCENES"):
        monkeypatch.setattr(scenes, deck, [scenes.overload])
    monkeypatch.setattr(scenes, "CENTRAL_SCENES", [None])
    forget_the_date_line(monkeypatch)
    simulation = Simulation(tmp_path, nodes=4, seed=1)
    with simulation.central.serving():
        simulation.run_a_day(minutes=6)
        wrong = list(simulation.ask_about_the_fleet(8))
        assert wrong
        assert all("node1's ranges are" in text for text in wrong)
        for fault, finding in (
            (take_every_pause_for_a_hole, "for positioned_s"),
            (take_a_hole_for_an_absence, "for tracked_s"),
            (give_a_node_s_figures_to_another, "for nodes"),
            (blame_blind_time_for_every_hole, "was not blind"),
            (compare_only_the_chosen_nodes, "for only_here"),
            (show_an_older_position, "none of the newest positions"),
            (keep_a_target_that_has_gone, "ns after its position"),
        ):
            with monkeypatch.context() as patch:
                fault(patch)
                assert any(finding in text for text in simulation.ask_about_the_fleet(60)), finding
