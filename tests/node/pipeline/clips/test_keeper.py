"""The keeper's steps on a passed-in clock, with a real ring and a real folder."""

import json
import shutil
import tarfile

import msgspec
import numpy as np
import pytest

from coherer_core.errors import InputError
from coherer_core.frames.header import new_frames
from coherer_core.records.gaps import Gap
from coherer_core.records.totals import Totals
from coherer_core.uplink.clips import ClipReason
from coherer_core.uplink.status import Cause, Gauges, Health, Loss, Status
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config import loading
from coherer_node.config.clipping import check_clips, ring_shape
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.clips import folder as folders
from coherer_node.pipeline.clips.keeper import ClipKeeper
from coherer_node.pipeline.clips.reasons import Trigger, Triggers
from coherer_node.pipeline.clips.ring import Ring

RATE = 96_000
EPOCH_NS = 1_900_000_000 * 10**9
OVERLOAD, EMERGENCY, REQUEST = ClipReason
CLIP_BYTES = 3 * RATE * 4


def plan_of(state, **settings):
    flags = {"input.protocol": "ais", "clips.seconds": 2.0, "clips.after_s": 1.0}
    flags |= {name.replace("__", "."): value for name, value in settings.items()}
    plan = make_plan(loading.load(None, flags), Recording("", FORMATS["cs16"], RATE))
    return msgspec.structs.replace(plan, state=str(state))


class Bench:
    """A DSP stage's ring, whose samples hold their own numbers, and a keeper beside it."""

    def __init__(self, state, **settings):
        self.state, self.plan, self.sample = state, plan_of(state, **settings), 0
        self.ring = Ring.create(state, ring_shape(self.plan))
        self.restart()

    def restart(self):
        self.keeper = ClipKeeper(self.plan, self.state, self.state, Status())

    def step(self, *triggers, closing=False, behind_s=0.0):
        now_s = self.sample / RATE
        self.keeper.note_status(Status(health=Health(behind_s=behind_s)), now_s)
        self.keeper.step(list(triggers), now_s, EPOCH_NS + round(now_s * 1e9), closing)

    def play(self, seconds, steps=True, **how):
        for _ in range(round(4 * seconds)):
            numbers = np.arange(self.sample, self.sample + RATE // 4, dtype="<u4")
            self.ring.put(self.sample, EPOCH_NS + self.sample * 10**9 // RATE, numbers.tobytes())
            self.sample += RATE // 4
            if steps:
                self.step(**how)

    def save(self, reason):
        """Return the clip that a reason gives now, or its trouble."""
        self.play(2)
        before = set(self.keeper.listing)
        self.step(Trigger(reason, None, "Why."))
        self.play(2)
        (clip,) = set(self.keeper.listing) - before
        return clip.trouble or clip

    @property
    def files(self):
        return sorted(self.state.glob("clips/*.sigmf"))


def contents(path):
    with tarfile.open(path) as archive:
        data, meta = (archive.extractfile(member).read() for member in archive)
    return np.frombuffer(data, "<u4").tolist(), json.loads(meta)


def labels(metadata):
    return [(a["core:sample_start"], a["core:label"]) for a in metadata["annotations"]]


def test_nothing_is_written_until_there_is_a_reason(tmp_path):
    Bench(tmp_path).play(20)
    assert [path.name for path in tmp_path.iterdir()] == ["samples"]


def test_a_clip_has_the_seconds_around_a_reason_that_was_noticed_late(tmp_path):
    bench = Bench(tmp_path)
    bench.play(13)
    bench.step(Trigger(EMERGENCY, 10 * RATE, "A call.", "211000001"))
    frames = new_frames(4)
    frames["sample"] = np.array([7.9, 8.5, 10, 10.5]) * bench.plan.frame_signal.rate_hz
    bench.keeper.fates.add(frames[:2], "dropped: snr")
    bench.keeper.fates.add_tried(frames[2:], np.array([0, 0]))
    bench.play(1)
    ((clip,), (path,)) = bench.keeper.listing, bench.files
    numbers, metadata = contents(path)
    assert numbers == list(range(8 * RATE, 11 * RATE))
    assert labels(metadata) == [
        (RATE // 2, "dropped: snr"), (2 * RATE, "emergency"), (2 * RATE, "decoded"),
        (5 * RATE // 2, "rejected"),
    ]  # fmt: skip
    assert (clip.reason, clip.targets, clip.nbytes) == (
        EMERGENCY,
        ("211000001",),
        path.stat().st_size,
    )
    assert [round((at - EPOCH_NS) / 1e9, 3) for at in (clip.from_ns, clip.at_ns, clip.to_ns)] == [
        8,
        10,
        11,
    ]
    recording = identify_recording(str(path), None, False)
    assert (recording.start_ns, recording.centre_hz) == (clip.from_ns, 162e6)
    assert path.stat().st_mode & 0o077 == 0


def test_a_clip_waits_for_the_fates_of_frames_that_are_still_queued(tmp_path):
    bench = Bench(tmp_path)
    bench.play(3)
    bench.step(Trigger(OVERLOAD, None, "Why."))
    bench.play(4, behind_s=5.0)
    assert bench.files == []
    bench.play(0.25)
    assert len(bench.files) == 1


def test_missing_samples_are_a_break_between_two_captures(tmp_path):
    bench = Bench(tmp_path)
    bench.play(3)
    bench.sample += RATE // 2
    bench.play(0.5)
    bench.step(Trigger(OVERLOAD, None, "Why."))
    bench.play(2)
    numbers, metadata = contents(bench.files[0])
    assert numbers == [*range(2 * RATE, 3 * RATE), *range(7 * RATE // 2, 5 * RATE)]
    assert labels(metadata) == [(RATE, "break"), (3 * RATE // 2, "overload")]
    plan = make_plan(bench.plan.settings, str(bench.files[0]))
    assert [segment.pause_samples for segment in plan.recording.segments] == [0, RATE // 2]


def test_samples_that_an_overrun_discarded_are_kept_and_marked(tmp_path):
    bench = Bench(tmp_path)
    bench.play(4)
    times = {"from_ns": EPOCH_NS + 15 * 10**8, "to_ns": EPOCH_NS + 25 * 10**8}
    bench.keeper.note_gaps([Gap(kind="blind", count=RATE, policy="overrun", **times)])
    bench.step(Trigger(OVERLOAD, None, "Why."))
    bench.play(2)
    numbers, metadata = contents(bench.files[0])
    assert numbers == list(range(2 * RATE, 5 * RATE))
    assert list(metadata["annotations"][0].values()) == [0, RATE // 2, "blind: overrun"]


def test_a_stalled_disk_costs_the_clip_some_samples_and_corrupts_none(tmp_path):
    bench = Bench(tmp_path, clips__after_s=8.0)
    bench.play(3)
    bench.step(Trigger(REQUEST, None, "Why."))
    bench.play(7, steps=False)
    bench.step()
    bench.play(2)
    assert contents(bench.files[0])[0] == [*range(RATE, 3 * RATE), *range(4 * RATE, 11 * RATE)]


def test_a_stop_or_a_dead_radio_ends_a_clip_with_what_it_has(tmp_path):
    bench = Bench(tmp_path)
    bench.play(3)
    bench.step(Trigger(REQUEST, None, "Why."), closing=True)
    bench.step(Trigger(EMERGENCY, None, "Why."))
    bench.sample += 6 * RATE
    bench.step()
    assert [contents(path)[0] for path in bench.files] == [list(range(RATE, 3 * RATE))] * 2


def test_reasons_of_one_kind_share_a_clip(tmp_path):
    bench = Bench(tmp_path)
    bench.play(3)
    bench.step(*(Trigger(EMERGENCY, None, f"{t}.", t) for t in "ab"), Trigger(OVERLOAD, None, "c."))
    bench.play(2)
    assert [(c.text, c.targets) for c in bench.keeper.listing] == [
        ("a. b.", ("a", "b")),
        ("c.", ()),
    ]


def test_overloads_get_half_of_the_day_s_clips_across_restarts_and_deletions(tmp_path):
    bench = Bench(tmp_path, clips__max_per_day=4)
    assert all(bench.save(OVERLOAD).nbytes for _ in range(2))
    for path in bench.files:
        path.unlink()
    bench.restart()
    assert "their half" in bench.save(OVERLOAD)
    assert all(bench.save(reason).nbytes for reason in (EMERGENCY, REQUEST))
    assert "4 clips in a day" in bench.save(EMERGENCY)
    bench.sample += 86_400 * RATE // 2
    assert "4 clips in a day" in bench.save(EMERGENCY)
    bench.keeper.step([Trigger(OVERLOAD, None, "Why.")], 0, EPOCH_NS + 87_000 * 10**9, True)
    assert len(bench.files) == 3


def test_a_full_folder_gives_up_overloads_first_and_no_emergency_for_one(tmp_path):
    bench = Bench(tmp_path, clips__max_bytes=int(2.5 * CLIP_BYTES))
    (tmp_path / "clips").mkdir()
    (own := tmp_path / "clips" / "clip-of-mine.sigmf").write_bytes(bytes(CLIP_BYTES))
    first, _, second = (bench.save(reason) for reason in (EMERGENCY, OVERLOAD, REQUEST))
    assert bench.keeper.listing == (first, second)
    assert "clips.max_bytes" in bench.save(OVERLOAD)
    third = bench.save(EMERGENCY)
    assert {path.stem for path in bench.files} == {own.stem, second.name, third.name}


def test_a_nearly_full_disk_is_left_to_the_ledger(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    monkeypatch.setattr(folders, "SPARE_BYTES", shutil.disk_usage(tmp_path).total)
    assert "nearly full" in bench.save(EMERGENCY)
    assert list(tmp_path.glob("clips/*")) == []


def test_a_folder_that_cannot_be_written_is_named_and_tried_again(tmp_path):
    (tmp_path / "clips").touch()
    bench = Bench(tmp_path)
    assert str(tmp_path / "clips") in bench.save(EMERGENCY)
    (tmp_path / "clips").unlink()
    assert bench.save(EMERGENCY).nbytes


@pytest.mark.parametrize("index", [b"", b"{", b'{"version": 2}', b"\xff"])
def test_clips_outlive_a_damaged_index_and_a_crash_s_draft_is_listed_as_not_saved(tmp_path, index):
    bench = Bench(tmp_path)
    saved = bench.save(EMERGENCY)
    bench.step(Trigger(REQUEST, None, "Why."))
    assert list(tmp_path.glob("clips/*.draft"))
    (tmp_path / "clips" / folders.INDEX).write_bytes(index)
    bench.restart()
    kept, lost = bench.keeper.listing
    assert (kept.name, kept.reason, kept.nbytes) == (saved.name, EMERGENCY, saved.nbytes)
    assert (lost.reason, lost.trouble) == (REQUEST, folders.INTERRUPTED)
    assert list(tmp_path.glob("clips/*.draft")) == []


def test_q_before_i_is_stored_as_sigmf_has_it(tmp_path):
    bench = Bench(tmp_path, input__swap_iq=True)
    bench.save(REQUEST)
    assert contents(bench.files[0])[0][:3] == [0, 1 << 16, 2 << 16]


def status_with(lost=0.0, spilled=0, warned=True):
    loss = Loss(cause=Cause("a slow decoder", "")) if warned else None
    return Status(
        totals=Totals(estimated_messages_lost=lost), gauges=Gauges(spill_frames=spilled),
        health=Health(loss=loss),
    )  # fmt: skip


def test_each_overload_has_one_trigger_at_its_start():
    triggers = Triggers(Status())
    steps = {
        1: status_with(), 2: status_with(1, warned=False), 3: status_with(50), 12: status_with(99),
        26: status_with(150), 40: status_with(150), 42: status_with(150, 9),
        43: status_with(150, 20), 70: status_with(150, 5),
    }  # fmt: skip
    found = [triggers.overload(status, at_s, at_s) for at_s, status in steps.items()]
    assert [(t.sample, t.text) for t in found if t] == [
        (2, "The node began to lose messages, through a slow decoder."),
        (40, "The node began to spill frames to disk."),
    ]


def test_an_alarm_that_goes_on_and_off_has_one_trigger_in_ten_minutes():
    triggers = Triggers(Status())
    assert [s for s in range(0, 700, 10) if triggers.emergency("a", "squawk", 0, s)] == [0, 600]
    assert triggers.emergency("b", "squawk", 0, 700)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"clips__max_bytes": 100_000}, "one clip takes 1.2 MB"),
        ({"link__connect": "tcp://127.0.0.1:1"}, "both stages on one"),
    ],
)
def test_settings_that_could_never_give_a_clip_are_refused(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        check_clips(plan_of(tmp_path, **settings))
