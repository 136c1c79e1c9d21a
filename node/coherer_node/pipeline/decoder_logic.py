"""The decoder stage's rules: commands, results, the status, commits, and the order of a shutdown.

This module has no socket and no thread, and is given its clocks. `decoder_stage.py` is the shell
that runs it in a live node, and the simulations in `tests/harness` run it on a simulated clock.
"""

import importlib.metadata
import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import msgspec

from coherer_core.buckets import SECOND_NS
from coherer_core.efforts import EFFORTS
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_core.records.targets import target_key
from coherer_core.uplink.status import Setup, Status
from coherer_core.wire import Header
from coherer_decoder.messages import Follower, Observation
from coherer_node.config.plan import Plan
from coherer_node.health.loss_warnings import LossWarnings
from coherer_node.health.monitor import HealthMonitor
from coherer_node.link.intake import Intake
from coherer_node.outbox.uploader import Uploader
from coherer_node.pipeline.clips.keeper import ClipKeeper
from coherer_node.pipeline.dispatching import JobOutput, set_work_limits
from coherer_node.pipeline.watch_list import WatchList
from coherer_node.state.checkpointer import CHECKPOINT_NS, Checkpointer
from coherer_node.supervision.stage import HEARTBEATS_PER_HANG
from coherer_node.system.clocks import Clocks
from coherer_queues.queue.dispatcher import Dispatcher

if TYPE_CHECKING:
    from coherer_node.outbox.submitter import Submitter

log = logging.getLogger(__name__)

VERSION = importlib.metadata.version("coherer")
DRAINING_STATUS_NS = 100_000_000  # between statuses after the DSP stage has ended, to stop promptly
# The share of its period by which a status may be late. A batch then usually wakes the stage first,
# which saves a wake-up, but a crash leaves that much more time uncommitted.
STATUS_SLACK = 1 / 3
LAST_UPLINK_NS = 4 * SECOND_NS  # for which a shutdown waits for the outbox to be delivered


class Wait(Enum):
    """An event that a shutdown needs its caller to wait for, for a bounded time."""

    DISK = auto()  # The commit in progress ends.
    OUTPUTS = auto()  # Standard output and the feeds have written their last messages.
    CLIPS = auto()  # The open clips are saved.
    UPLINKS = auto()  # The uploaders have sent the records that they hold.


@dataclass(frozen=True)
class Hooks:
    """The calls that the logic makes to its shell. The defaults suit a node with no outputs."""

    wake: Callable[..., None] = lambda *_: None  # called on the disk's thread when its work ends
    put_notes: Callable[[list[Gap] | list[Observation]], None] = lambda _: None  # for JSON lines
    complete_status: Callable[[Status], None] = lambda _: None  # adds what only the shell knows
    take_unwritten: Callable[[], int] = lambda: 0  # messages that the output has newly lost
    dsp_starting: Callable[[], bool] = lambda: False


class DecoderLogic:
    """Connects the link, the queue, the checkpointer and the uplinks of one decoder stage."""

    def __init__(
        self, plan: Plan, link: Intake, dispatcher: Dispatcher, checkpointer: Checkpointer,
        uploaders: dict[str, Uploader], clocks: Clocks, hooks: Hooks,
    ) -> None:  # fmt: skip
        self.link, self.dispatcher, self.checkpointer = link, dispatcher, checkpointer
        self._plan, self._clocks, self._hooks = plan, clocks, hooks
        self._uploaders = list(uploaders.values())
        self._submitter = checkpointer.submitter
        self.follower: Follower | None = None
        self.clips: ClipKeeper | None = None
        self.draining = False  # the DSP stage has ended, so no more frames will come
        self._stopped = False
        self._watch_list = WatchList(plan.protocol, dispatcher.ranker)
        link.on_batch = self._note_batch
        checkpointer.remote = checkpointer.remote.rechecked(plan.protocol, plan.node_protocols)
        self._apply_commands()
        node, now_ns = plan.settings.node, clocks.monotonic_ns()
        self.first_status = first = dispatcher.status(now_ns, clocks.wall_ns())
        first.setup = self.setup
        self._warnings = LossWarnings(node.warn_share, first, now_ns)
        self._monitor = HealthMonitor(link, node.warn_share, first.totals, now_ns)
        self._reported_ns = self._committed_ns = 0
        # The shell sends a heartbeat with each status, so a short `hang_s` shortens this period.
        self._checkpoint_ns = min(CHECKPOINT_NS, int(node.hang_s * 1e9 / HEARTBEATS_PER_HANG))
        self._logged_spill_refusals = {""}

    @property
    def senders(self) -> "list[Uploader | Submitter]":
        """Everything that delivers from the outbox."""
        return [*self._uploaders, *([self._submitter] if self._submitter else [])]

    def _note_batch(self, header: Header) -> None:
        self.checkpointer.note_batch(header)
        if self.clips:
            self.clips.note_gaps(header.gaps)

    def take_commands(self) -> None:
        """Apply the commands that have arrived from central. The next commit stores them."""
        checkpointer, plan = self.checkpointer, self._plan
        for uploader in self._uploaders:
            while not uploader.commands.empty():
                remote = checkpointer.remote.with_command(
                    uploader.commands.get(), plan.protocol, plan.node_protocols
                )
                changed, checkpointer.remote = remote.change != checkpointer.remote.change, remote
                if changed:
                    self._apply_commands()

    def _apply_commands(self) -> None:
        """Put the node's settings into effect, as overridden by all of central's commands."""
        plan, dispatcher, remote = self._plan, self.dispatcher, self.checkpointer.remote
        settings = remote.applied_to(plan.settings)
        own_effort = "auto" if plan.auto_effort else plan.settings.decoder.effort
        effort = remote.change.effort or own_effort
        if settings != plan.settings or remote.change.gain_db is not None or effort != own_effort:
            log.info(
                "central's commands override the settings: %s",
                msgspec.json.encode(remote.change).decode(),
            )
        if settings.queue != dispatcher.rules:
            dispatcher.change_rules(settings.queue, self._clocks.monotonic_ns())
        weights = plan.resolution.weights if plan.resolution else {}
        dispatcher.learn_names([*settings.decoder.watch, *weights])
        dispatcher.ranker.fair_share.weights = {target_key(n): w for n, w in weights.items()}
        self._watch_list.replace(settings.decoder.watch)
        set_work_limits(dispatcher, self.link.receiver, effort, settings.decoder.max_cpu)
        self.link.receiver.gain_db = remote.change.gain_db
        self.checkpointer.missions.begin(settings.node.mission)
        self.setup = Setup(
            protocol=plan.protocol.name,
            effort=EFFORTS[dispatcher.governor.ceiling],
            auto_effort=dispatcher.governor.auto,
            sheds_work=True,
            max_cpu=settings.decoder.max_cpu,
            max_frames=settings.queue.max_frames,
            watch=tuple(sorted(set(map(plan.protocol.watch_entry, settings.decoder.watch)))),
            mission=settings.node.mission,
            replay=plan.replay,
            warn_share=settings.node.warn_share,
            takes_gain=plan.sets_gain,
            clip_seconds=settings.clips.seconds,
            version=VERSION,
            lat=settings.decoder.lat,
            lon=settings.decoder.lon,
        )

    def record(self, output: JobOutput) -> None:
        """Give a finished job's messages to the outbox, the follower, the watch list and clips."""
        if self._uploaders or self._plan.settings.outbox.raw != "off":
            recorder = self.checkpointer.recorder
            recorder.add_messages(
                output.messages, output.observations, output.missions, output.late
            )
        if self._submitter:
            self._submitter.add(output.messages, output.late)
        if self.follower:
            self._record_events(self.follower.hear(output.frames, output.messages, output.late))
        if not output.late:
            alarms = self._watch_list.read_messages(output.messages, self._clocks.monotonic_ns())
            if self.clips:
                self.clips.note_job(output.frames, output.messages, alarms, self._now_s)

    @property
    def _now_s(self) -> float:
        return self._clocks.monotonic_ns() * 1e-9

    def _record_events(self, events: list[Observation], logs: bool = True) -> None:
        self._hooks.put_notes(events)
        for event in events if logs else ():
            log.info("%s: %s", event.target, event.event)
        if self._uploaders:
            events = [event._replace(details=None) for event in events]  # They are no target's.
            self.checkpointer.recorder.add_observations(events, self.checkpointer.missions.current)

    @property
    def _status_period_ns(self) -> int:
        return DRAINING_STATUS_NS if self.draining else self._checkpoint_ns

    @property
    def _has_submissions(self) -> bool:
        """Whether a commit that can start now would save a message from being lost or repeated."""
        can_commit = not (self.checkpointer.busy or self.checkpointer.error)
        return can_commit and self._submitter is not None and self._submitter.is_urgent

    @property
    def next_tick_s(self) -> float:
        """The longest time for which the shell may sleep before it calls `tick` again."""
        due_ns = self._reported_ns + (1 + STATUS_SLACK) * self._status_period_ns
        if self._has_submissions:
            return 0.0
        return max(due_ns - self._clocks.monotonic_ns(), 0) * 1e-9

    def tick(self) -> Status | None:
        """Poll the disk, and make a status and start a checkpoint if each is due.

        Return the status, if a new one was made.
        """
        checkpointer, dispatcher = self.checkpointer, self.dispatcher
        checkpointer.note_depth(dispatcher.depth)
        self.poll_disk()
        now_ns, status = self._clocks.monotonic_ns(), None
        # While frames wait, the status is made twice as often, to follow an overload closely.
        if now_ns - self._reported_ns >= self._status_period_ns / (2 if dispatcher.depth else 1):
            self._reported_ns, status = now_ns, self._report(now_ns)
        due = status and now_ns - self._committed_ns >= self._checkpoint_ns
        is_urgent = self._has_submissions
        if (due or is_urgent or dispatcher.spill.worth_sealing) and not checkpointer.busy:
            self._committed_ns = now_ns
            self.commit(status, lazily=True)
        return status

    def poll_disk(self) -> None:
        self.checkpointer.poll(self.dispatcher, self.link.receiver.dsp_id, self._hooks.wake)

    def _report(self, now_ns: int) -> Status:
        """Do the periodic housekeeping, and return the status that results."""
        dispatcher, checkpointer, ranker = (
            self.dispatcher,
            self.checkpointer,
            self.dispatcher.ranker,
        )
        self.take_commands()
        self._watch_list.tick(now_ns)
        checkpointer.recorder.watched = [*ranker.watched.tolist(), *ranker.fair_share.weights]
        dispatcher.expire_spill(checkpointer.running_ns)
        dispatcher.ledger.totals.unwritten_messages += self._hooks.take_unwritten()
        status = self._status()
        checkpointer.recorder.note_gain(self.link.radio)
        checkpointer.recorder.note_effort(status.setup, status.at_ns, now_ns)
        if self.follower:
            waiting_ns = int(status.gauges.oldest_age_s * 1e9)
            self._record_events(self.follower.tick(checkpointer.covered_ns - waiting_ns))
        self._warnings.update(status, now_ns)
        if self.clips:
            self.clips.note_status(status, self._now_s)
        if (refusal := dispatcher.spill.refusal_reason) not in self._logged_spill_refusals:
            self._logged_spill_refusals.add(refusal)
            log.warning(
                "the spill takes no more frames, because %s; the weakest are dropped, as under snr",
                refusal,
            )
        return status

    def _status(self) -> Status:
        now_ns = self._clocks.monotonic_ns()
        status = self.dispatcher.status(now_ns, self._clocks.wall_ns())
        status.health = self._monitor.check(status, now_ns, self._hooks.dsp_starting())
        status.outbox = self.checkpointer.backlog
        status.setup, status.stopped = self.setup, self._stopped
        if (governor := self.dispatcher.governor).auto:
            in_use = EFFORTS[round(governor.level)]
            status.setup = msgspec.structs.replace(self.setup, effort=in_use)
        status.uplinks = [uploader.uplink for uploader in self._uploaders]
        if self._submitter:
            self._submitter.times.note_uplinks(status.uplinks)
        status.submissions = self.checkpointer.submissions
        self._hooks.complete_status(status)
        return status

    def _publish_gaps(self) -> None:
        gaps = self.dispatcher.ledger.cut_gaps()
        self._hooks.put_notes(gaps)
        self.checkpointer.note_gaps(gaps)

    def commit(self, status: Status | None = None, lazily: bool = False) -> None:
        """Start a checkpoint, unless the disk is still writing the previous checkpoint."""
        self._publish_gaps()
        if not self.checkpointer.busy:
            self.checkpointer.commit(status or self._status(), self._hooks.wake, lazily)

    def shut_down(self, keeps_state: bool) -> Iterator[Wait]:
        """Account for every frame, commit, and deliver the outbox. Yield each event to wait for.

        Without `keeps_state`, the state folder is temporary, so the spill's frames are dropped.
        """
        dispatcher, spill = self.dispatcher, self.dispatcher.spill
        self.link.receiver.closed = True
        self.link.grant()
        dispatcher.losses.book_shed_work()
        self._warnings.finish(self._status(), self._clocks.monotonic_ns())
        yield from self._await_disk()
        dispatcher.shut_down(self._clocks.monotonic_ns())
        self.checkpointer.settle_before_stop()
        if not keeps_state:
            spill.seal(0)
            for number in list(spill.segments):
                dispatcher.drop_segment(number, Reason.SHUTDOWN)
        self.commit()
        yield from self._await_disk()
        self._publish_gaps()  # These are for any segments that the disk has just refused.
        if self.follower:
            self._record_events(self.follower.close(self.checkpointer.covered_ns), logs=False)
        yield Wait.OUTPUTS
        if self.clips:
            yield Wait.CLIPS
        self._stopped = True
        yield from self._deliver_outbox()

    def _await_disk(self) -> Iterator[Wait]:
        yield Wait.DISK
        self.checkpointer.poll(self.dispatcher, "", self._hooks.wake)

    def _deliver_outbox(self) -> Iterator[Wait]:
        """Commit until the outbox is empty or the time is up. Each commit hands over a batch."""
        deadline_ns = self._clocks.monotonic_ns() + LAST_UPLINK_NS
        uploaders = self.senders
        for attempt in itertools.count():
            if attempt == 0 or any(uploader.wants_batch for uploader in uploaders):
                self.commit()
                yield from self._await_disk()
            for uploader in uploaders if attempt == 0 else ():
                uploader.hurry()
            if all(uploader.all_delivered for uploader in uploaders):
                return
            if self._clocks.monotonic_ns() > deadline_ns:
                self.commit()  # This stores the uplink's error, which `coherer status` shows.
                yield from self._await_disk()
                return
            yield Wait.UPLINKS
