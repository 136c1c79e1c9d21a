"""The real DSP stage, queue and decoder, with a sixth of the frames tried, on a simulated clock."""

import numpy as np
import pytest

from coherer_bench.ais import scene as harbour
from coherer_bench.modes import scene as sky
from coherer_core.frames.header import CLEAN, IDENTIFIES, FrameClass
from coherer_core.records.reasons import Policy
from coherer_node.protocols.registry import PROTOCOLS
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes, ClassRules, QueueRules
from tests.support.frames import header_of, make_batch
from tests.support.tracks import SECOND, frames_in, play, score

SHARE, EFFORT = 1 / 6, "balanced"


@pytest.fixture(scope="module")
def aircraft(tmp_path_factory):
    sky.Scene(seconds=6, aircraft=100, seed=7).write(path := tmp_path_factory.mktemp("s") / "s.cu8")
    whole = frames_in(path, rate_hz=2.4e6, effort=EFFORT)
    return whole, play(whole, EFFORT)


@pytest.fixture(scope="module")
def ships(tmp_path_factory):
    scene = harbour.Scene(seconds=120, ships=60, rate_hz=96e3, seed=7)
    scene.write(path := tmp_path_factory.mktemp("h") / "h.cu8")
    whole = frames_in(path, rate_hz=96e3, protocol="ais", effort=EFFORT)
    return whole, play(whole, EFFORT)


@pytest.mark.parametrize(
    ("policy", "classes"),
    [("decimate", None), ("snr", Classes(position=ClassRules(policy=Policy.DECIMATE)))],
)
def test_decimate_keeps_aircraft_s_tracks_where_snr_does_not(aircraft, policy, classes):
    whole, unloaded = aircraft
    kept, lost = score("modes", unloaded, play(whole, EFFORT, policy, SHARE, classes), 2)
    kept_by_snr, lost_by_snr = score("modes", unloaded, play(whole, EFFORT, "snr", SHARE), 2)
    assert kept > (0.95 if classes is None else kept_by_snr + 0.05) > kept_by_snr + 0.04
    assert lost <= lost_by_snr / 3


def test_decimate_keeps_every_ship(ships):
    whole, unloaded = ships
    kept, lost = score("ais", unloaded, play(whole, EFFORT, "decimate", 0.2), 60)
    kept_by_snr, _ = score("ais", unloaded, play(whole, EFFORT, "snr", 0.2), 60)
    assert (kept > 0.95, lost, kept_by_snr < 0.8) == (True, 0, True)


def test_weak_frames_are_matched_to_their_own_aircraft_with_a_true_chance(aircraft):
    whole, unloaded = aircraft
    ranker, batch = Ranker(Classes().weights, []), whole.select(slice(None))
    frames = batch.frames
    ranker.note_heard(unloaded["target"], 0)
    ranker.rank(batch, SECOND)
    truth = dict(unloaded[["captured_ns", "target"]].tolist())
    weak = np.flatnonzero(frames["flags"] & CLEAN == 0)
    matched = ranker.identify(frames, weak)
    right = [truth[at] == t for at, t in matched[["captured_ns", "target"]].tolist() if at in truth]
    # The decoder also recovers frames whose soft bits are too poor to name their aircraft.
    holds = np.isin(frames["captured_ns"], list(truth))
    assert len(right) > max(3800, 0.75 * holds[weak].sum())
    assert np.mean(right) > 0.995
    assert matched["chance"].sum() == pytest.approx(len(right), rel=0.03)


@pytest.mark.parametrize(("scene", "protocol"), [("aircraft", "modes"), ("ships", "ais")])
def test_the_frames_that_hold_callsigns_are_marked(request, scene, protocol):
    whole, unloaded = request.getfixturevalue(scene)
    named = [n for n, _ in PROTOCOLS[protocol].load("notices")(unloaded, (), True)]
    holds = np.isin(whole.frames["captured_ns"], unloaded["captured_ns"][named])
    marked, clean = whole.frames["error_masks"][:, -1] == IDENTIFIES, whole.frames["flags"] & CLEAN
    assert marked[holds].mean() > 0.6
    assert holds[marked & (clean != 0)].mean() > 0.95


def test_every_track_begins_with_an_even_and_an_odd_position_and_is_then_thinned_evenly():
    """Forty targets each send two positions a second, and one other target sends no position."""
    rules = QueueRules(policy=Policy.DECIMATE)
    dispatcher, tried = Dispatcher(rules, Classes(), max_frames_per_s=22), []
    for step in range(60 * 82):
        now_ns, target = SECOND + step * SECOND // 82, step % 41
        batch = make_batch(
            step, 1, target=target, flags=CLEAN, chance=1, snr_db=target, captured_ns=now_ns,
            frame_class=FrameClass.POSITION if target else FrameClass.OTHER,
        )  # fmt: skip
        dispatcher.receive(header_of(batch), batch, now_ns)
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            tried.append(frames := job.batch.frames)
            dispatcher.finish_job(np.arange(len(frames)), frames["target"], now_ns)
    frames = np.concatenate(tried)
    for target in range(1, 41):
        turns = frames["seq"][frames["target"] == target] // 41
        assert set(turns[turns < 20] % 2) == {0, 1}
        assert np.diff([*turns, 120]).max() <= 12
    assert (frames["target"] == 0).sum() >= 4
