"""Save a clip for each reason, on a thread that no other part of the node waits for."""

import contextlib
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from coherer_core.errors import in_words
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap, to_sentence
from coherer_core.records.reasons import OVERRUN
from coherer_core.uplink.clips import MAX_TARGETS, Clip, ClipReason
from coherer_core.uplink.status import Status
from coherer_decoder.notices import Alarm
from coherer_node.config.clipping import REQUEST_FILE, clip_folder, ring_shape
from coherer_node.config.plan import Plan
from coherer_node.pipeline.clips.archive import Archive
from coherer_node.pipeline.clips.fates import FateLog
from coherer_node.pipeline.clips.folder import ClipFolder, NoRoomError, new_name
from coherer_node.pipeline.clips.reasons import Trigger, Triggers
from coherer_node.pipeline.clips.ring import Ring

log = logging.getLogger(__name__)

BUSY_POLL_S, IDLE_POLL_S = 0.1, 1.0  # between looks at the ring, with a clip open and with none
LOOK_S = 60.0  # between looks at the folder, from which a user may have moved clips
NO_SAMPLES_S = 5.0  # A clip ends early if the ring gets no samples for this long.
LONGEST_FATES_S = 30.0  # the longest wait for the queue to decide a clip's last frames
LINK_S = 0.5  # allowed for a block's frames to reach the queue, beyond the lag that a status shows
KEPT_OVERRUNS = 2000  # Each lasts nearly a second, so these outlast the longest clip.
KEPT_REQUESTS = 100  # Central repeats a request until it sees the clip.


@dataclass
class _OpenClip:
    clip: Clip  # as far as it is known
    triggers: list[Trigger]
    archive: Archive
    ring: Ring
    copied_s: float  # when it last got samples


class ClipKeeper:
    """Takes reasons and fates from the decoder's thread, and writes the clips on its own."""

    def __init__(self, plan: Plan, scratch: Path, state: Path, first: Status) -> None:
        self._plan, self._scratch, self._request_file = plan, scratch, state / REQUEST_FILE
        self.fates = FateLog(plan.signal.rate_hz / plan.frame_signal.rate_hz)
        self.folder = ClipFolder(clip_folder(plan), plan.settings.clips)
        self.listing = self.folder.listing
        self._triggers, self._mission = Triggers(first), ""
        self._waiting: queue.SimpleQueue[Trigger | None] = queue.SimpleQueue()  # None ends the run
        self._requests = deque([clip.request for clip in self.listing], KEPT_REQUESTS)
        self._ring: Ring | None = None
        self._overruns = deque[tuple[int, int]](maxlen=KEPT_OVERRUNS)
        self._open: list[_OpenClip] = []
        # The frames of the samples that the ring had at this time are decoded, dropped or spilled.
        self._decided_s = 0.0
        self._thread = threading.Thread(target=self._run, name="clips", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Have the open clips saved with the samples that they have."""
        self._waiting.put(None)

    def wait(self, timeout_s: float) -> bool:
        """Wait for the thread to end after `close`, and return whether it has ended."""
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def file(self, name: str) -> Path:
        return self.folder.file(name)

    def _attach(self) -> Ring | None:
        self._ring = Ring.attach(self._scratch, ring_shape(self._plan), self._ring)
        return self._ring

    def note_status(self, status: Status, now_s: float) -> None:
        self._mission = status.setup.mission
        self._decided_s = now_s - status.health.behind_s - LINK_S
        ring = self._attach()
        if trigger := self._triggers.overload(status, ring.end if ring else 0, now_s):
            self._waiting.put(trigger)

    def note_gaps(self, gaps: Sequence[Gap]) -> None:
        """Note the gaps that came with a batch."""
        for gap in gaps:
            if gap.policy == OVERRUN and (ring := self._attach()):
                self._overruns.append((ring.sample_at(gap.from_ns), gap.count))

    def note_job(
        self, frames: Array, messages: Array, alarms: list[tuple[int, Alarm]], now_s: float
    ) -> None:
        """Note a job's frames and messages, and the alarms that begin with some of the messages."""
        self.fates.add_tried(frames, messages["frame"])
        for n, alarm in alarms:
            sample = int(self.fates.first_samples(frames[messages["frame"][n]]))
            target = (self._plan.protocol.target_form or str)(alarm.target)
            if trigger := self._triggers.emergency(target, alarm.sign, sample, now_s):
                self._waiting.put(trigger)

    def request(self, request_id: str) -> None:
        """Save a clip of the present, once for each id. Any one thread may call this method."""
        if request_id not in self._requests:
            self._requests.append(request_id)
            text = "An operator asked for it."
            self._waiting.put(Trigger(ClipReason.REQUEST, None, text, request=request_id))

    def _run(self) -> None:
        closing, look_s = False, time.monotonic() + LOOK_S
        while not closing:
            triggers = []
            with contextlib.suppress(queue.Empty):
                trigger = self._waiting.get(timeout=BUSY_POLL_S if self._open else IDLE_POLL_S)
                closing, triggers = trigger is None, [trigger] if trigger else []
            with contextlib.suppress(OSError):
                self._request_file.unlink()
                triggers.append(Trigger(ClipReason.REQUEST, None, "A local user asked for it."))
            if (now_s := time.monotonic()) > look_s:
                look_s = now_s + LOOK_S
                self.folder.look()
            try:
                self.step(triggers, now_s, time.time_ns(), closing)
            except Exception:  # A fault in one clip must not end all later clips.
                log.exception("cannot save a clip")
                for each in self._open[:]:
                    self._give_up(each.clip, "an internal error, which the node's log shows")

    def step(self, triggers: list[Trigger], now_s: float, wall_ns: int, closing: bool) -> None:
        """Begin a clip for each trigger, copy new samples, and finish the clips that are whole."""
        for trigger in triggers:
            self._begin(trigger, now_s, wall_ns)
        for each in self._open[:]:
            try:
                if each.archive.copy_from(each.ring):
                    each.copied_s = now_s
                is_whole = each.archive.has_all_samples or now_s - each.copied_s > NO_SAMPLES_S
                is_decided = max(self._decided_s, now_s - LONGEST_FATES_S) > each.copied_s
                if closing or (is_whole and is_decided):
                    self._finish(each)
            except (OSError, NoRoomError) as error:
                self._give_up(each.clip, in_words(error))
        self.listing = self.folder.listing

    def _begin(self, trigger: Trigger, now_s: float, wall_ns: int) -> None:
        plan, ring = self._plan, self._attach()
        limits, rate_hz = plan.settings.clips, plan.signal.rate_hz
        sample, at_ns = trigger.sample or 0, wall_ns
        if ring and (trigger.sample is None or not ring.oldest <= sample < ring.end):
            sample = ring.end
        if ring and (run := ring.run_from(sample - 1)):
            at_ns = min(run.start_ns, wall_ns)
        trigger, after = trigger._replace(sample=sample), round(limits.after_s * rate_hz)
        for each in self._open:  # A clip serves any reason of its kind that it mostly outlasts.
            if each.clip.reason == trigger.reason and sample + after // 2 < each.archive.end:
                each.triggers.append(trigger)
                return
        clip = Clip(
            name=new_name(trigger.reason, at_ns), reason=trigger.reason, at_ns=at_ns, from_ns=at_ns,
            to_ns=at_ns, mission=self._mission,
        )  # fmt: skip
        clip, first = _with_reasons(clip, [trigger]), sample - round(limits.seconds * rate_hz)
        if ring is None:
            self._give_up(clip, "the node has no samples")
            return
        first = max(first, 0)
        nbytes = (sample + after - first) * plan.signal.sample_format.sample_bytes
        try:
            self.folder.reserve(clip.name, trigger.reason, nbytes, wall_ns)
            archive = Archive(self.folder.draft(clip.name), clip.name, plan, first, sample + after)
        except (OSError, NoRoomError) as error:
            self._give_up(clip, in_words(error))
        else:
            self._open.append(_OpenClip(clip, [trigger], archive, ring, now_s))

    def _finish(self, each: _OpenClip) -> None:
        archive, clip = each.archive, _with_reasons(each.clip, each.triggers)
        if archive.is_empty:
            self._give_up(clip, "the node has no samples")
            return
        archive.overruns = [
            (start, first + count - start)
            for first, count in self._overruns.copy()
            if (start := max(first, archive.first)) < min(first + count, archive.end)
        ]
        metadata = archive.metadata(each.triggers, self.fates.between(archive.first, archive.end))
        try:
            self.folder.make_room(clip.name, clip.reason, archive.size_with(metadata))
        except NoRoomError as error:
            log.warning("the clip %s lacks its frames' fates: %s", clip.name, error)
            metadata = archive.metadata(each.triggers, [])
            self.folder.make_room(clip.name, clip.reason, archive.size_with(metadata))
        clip = msgspec.structs.replace(
            clip, from_ns=min(archive.from_ns, clip.at_ns), to_ns=max(archive.to_ns, clip.at_ns),
            nbytes=archive.size_with(metadata),
        )  # fmt: skip
        archive.finish(metadata)
        self.folder.add(clip)
        self._open.remove(each)
        log.info("saved the clip %s. %s", self.folder.file(clip.name), clip.text)

    def _give_up(self, clip: Clip, cause: str) -> None:
        for each in self._open[:]:
            if each.clip.name == clip.name:
                self._open.remove(each)
                clip = _with_reasons(clip, each.triggers)
                with contextlib.suppress(OSError):
                    each.archive.close()
        log.warning("no clip was saved, because %s. %s", cause, clip.text)
        self.folder.add_unsaved(msgspec.structs.replace(clip, trouble=to_sentence(cause)))


def _with_reasons(clip: Clip, triggers: list[Trigger]) -> Clip:
    return msgspec.structs.replace(
        clip,
        text=to_sentence(" ".join(dict.fromkeys(trigger.text for trigger in triggers))),
        targets=tuple(trigger.target for trigger in triggers if trigger.target)[:MAX_TARGETS],
        request=next((trigger.request for trigger in triggers[::-1] if trigger.request), ""),
    )
