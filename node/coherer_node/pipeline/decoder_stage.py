"""The decoder stage of a live node: the decoding loop, with its ledger, output and warnings."""

import itertools
import logging
import pkgutil
import time
from pathlib import Path

import msgspec
import zmq

from coherer_core.efforts import EFFORTS
from coherer_core.kernels import cached_anew
from coherer_core.records.reasons import Reason
from coherer_core.records.targets import target_key
from coherer_core.uplink.status import Setup, Status
from coherer_decoder.messages import Observation
from coherer_node.config.plan import Plan
from coherer_node.health.loss_warnings import LossWarnings
from coherer_node.health.monitor import HealthMonitor
from coherer_node.link.keys import read_keys
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.outbox.uploader import Uploader
from coherer_node.pipeline.decoding import DecodingLoop, JobOutput, live_dispatcher
from coherer_node.pipeline.delivery import Delivery
from coherer_node.pipeline.warm_up import warm_decoder, warm_fields
from coherer_node.pipeline.watch_list import WatchList
from coherer_node.pipeline.worker import Worker
from coherer_node.protocols.declaration import url_format
from coherer_node.state.checkpointer import CHECKPOINT_NS, Checkpointer
from coherer_node.supervision.stage import HEARTBEATS, Supervision
from coherer_node.supervision.stage_config import StageConfig
from coherer_node.system.clocks import Clocks
from coherer_node.system.cpu_limit import CpuLimit

log = logging.getLogger(__name__)

STATUS_NS = 100_000_000  # while it drains at its end. Before that, each checkpoint makes a status.
SLACK = 1 / 3  # by which a checkpoint may be late, so that it seldom needs a wake of its own
STUCK_JOB_HANGS = 4  # a job may be starved of CPU for this many times `hang_s`
LAST_WRITE_S = 2.0
LAST_UPLINK_S = 4.0


def _uploaders(plan: Plan, clocks: Clocks) -> dict[str, Uploader]:
    settings = plan.settings
    transports = {
        "central": ("coherer_node.outbox.to_central:ToCentral", settings.central),
        "mqtt": ("coherer_node.outbox.to_mqtt:ToMqtt", settings.mqtt),
    }
    return {
        name: Uploader(name, pkgutil.resolve_name(transport)(section), plan.stream, clocks)
        for name, (transport, section) in transports.items()
        if getattr(section, "url", None)
    }


def _annotates(plan: Plan) -> bool:
    """Whether messages are parsed once for all. If only a feed wants fields, it parses them."""
    on_output = not plan.load and plan.protocol.has_fields(plan.settings.output.format)
    return on_output or plan.keeps_map or bool(plan.settings.central.url or plan.settings.mqtt.url)


class DecoderStage:
    def __init__(self, config: StageConfig, supervision: Supervision) -> None:
        plan, settings, now_ns = config.plan, config.plan.settings, time.monotonic_ns()
        self._config, self._supervision = config, supervision
        self._uploaders = uploaders = _uploaders(plan, clocks := Clocks())
        self._checkpointer = checkpointer = Checkpointer(
            Path(config.state), plan, config.start, uploaders, clocks, config.launched_ns
        )
        worker = Worker(plan, annotating=_annotates(plan), observing=bool(uploaders))
        self._dispatcher = dispatcher = live_dispatcher(
            plan, worker.threads, checkpointer.ledger, checkpointer.spill
        )
        keys = read_keys(settings.link)
        link = ReceivingEnd(zmq.Context(), config.address, plan.protocol.takes, dispatcher, keys)
        link.on_batch = checkpointer.note_batch
        limit = CpuLimit(Path(config.scratch).parent, is_dsp=False)
        self._loop = DecodingLoop(link, dispatcher, worker, limit)
        self._stopped = self._closed_first = False
        self._watch_list = WatchList(plan.protocol, dispatcher.ranker)
        self._apply_commands()
        first = dispatcher.status(now_ns, time.time_ns())
        first.setup = self._setup
        self._warnings = LossWarnings(settings.node.warn_share, first, now_ns)
        self._monitor = HealthMonitor(link, settings.node.warn_share, first.totals, now_ns)
        self._delivery = delivery = Delivery(config, link, first)
        self._output, self._feeds = delivery.output, delivery.feeds
        self._follower = delivery.follower
        for uploader in uploaders.values():
            uploader.start()
        self._reported_ns = self._committed_ns = 0
        self._calm_ns = min(CHECKPOINT_NS, int(settings.node.hang_s * 1e9 / HEARTBEATS))
        supervision.on_news = self._loop.wake
        self._refusals_told: set[str] = {""}

    def _apply_commands(self) -> None:
        plan, dispatcher, remote = self._config.plan, self._dispatcher, self._checkpointer.remote
        settings = remote.over(plan.settings)
        own_effort = "auto" if plan.auto_effort else plan.settings.decoder.effort
        effort = remote.change.effort or own_effort
        if settings != plan.settings or remote.change.gain_db is not None or effort != own_effort:
            log.info(
                "central's commands override the settings: %s",
                msgspec.json.encode(remote.change).decode(),
            )
        if settings.queue != dispatcher.rules:
            dispatcher.change_rules(settings.queue, time.monotonic_ns())
        listed = plan.resolution.weights if plan.resolution else {}
        dispatcher.learn_names([*settings.decoder.watch, *listed])
        dispatcher.ranker.shares.weights = {target_key(n): w for n, w in listed.items()}
        self._watch_list.replace(settings.decoder.watch)
        self._loop.set_work(effort, settings.decoder.max_cpu)
        self._loop.link.receiver.gain_db = remote.change.gain_db
        self._checkpointer.missions.begin(settings.node.mission)
        self._setup = Setup(
            protocol=plan.protocol.name,
            effort=EFFORTS[dispatcher.governor.ceiling],
            auto_effort=dispatcher.governor.auto,
            sheds_work=True,
            max_cpu=settings.decoder.max_cpu,
            max_frames=settings.queue.max_frames,
            watch=tuple(sorted(set(map(plan.protocol.written, settings.decoder.watch)))),
            mission=settings.node.mission,
            replay=plan.replay,
            warn_share=settings.node.warn_share,
            takes_gain=plan.sets_gain,
        )

    def _take_commands(self) -> None:
        checkpointer, plan = self._checkpointer, self._config.plan
        for uploader in self._uploaders.values():
            while not uploader.commands.empty():
                remote = checkpointer.remote.after(
                    uploader.commands.get(), plan.protocol, bool(plan.stream)
                )
                changed, checkpointer.remote = remote.change != checkpointer.remote.change, remote
                if changed:
                    self._apply_commands()

    def _ended_by(self) -> str:
        if self._setup.replay and (self._loop.link.ended or self._output.closed):
            return ""
        if self._closed_first:
            return "the reader of its standard output left"
        if self._supervision.stopping:
            return ""
        return "its input ended" if self._loop.link.ended else "its DSP stage kept failing"

    def _status(self) -> Status:
        now_ns = time.monotonic_ns()
        status = self._dispatcher.status(now_ns, time.time_ns())
        status.health = self._monitor.check(status, now_ns, self._supervision.dsp_starting)
        status.outbox = self._checkpointer.backlog
        status.setup, status.stopped = self._setup, self._stopped
        if (governor := self._dispatcher.governor).auto:
            in_use = EFFORTS[round(governor.level)]
            status.setup = msgspec.structs.replace(self._setup, effort=in_use)
        status.ended_by = self._ended_by() if self._stopped else ""
        status.feeds = self._feeds.report()
        status.uplinks = [uploader.uplink for uploader in self._uploaders.values()]
        return status

    def _over(self) -> bool:
        supervision = self._supervision
        if not supervision.finished:
            return False
        # What is in a spill that outlives us can wait for the next start.
        spill_can_wait = supervision.stopping and self._config.keeps_state
        drained = self._loop.idle and self._output.idle and not self._dispatcher.spill.frames
        queue_drained = self._dispatcher.in_memory == 0
        return (
            drained or (spill_can_wait and queue_drained) or time.monotonic() > supervision.deadline
        )

    def run(self) -> None:
        checkpointer, dispatcher, loop = self._checkpointer, self._dispatcher, self._loop
        while not self._over():
            period_ns = STATUS_NS if self._supervision.finished else self._calm_ns
            due_ns = self._reported_ns + (1 + SLACK) * period_ns - time.monotonic_ns()
            if heard := loop.step(max(due_ns, 0) * 1e-9):
                self._hand_out(heard)
            checkpointer.note_depth(dispatcher.depth)
            checkpointer.poll(dispatcher, loop.link.receiver.run, loop.wake)
            now_ns, status = time.monotonic_ns(), None
            if now_ns - self._reported_ns >= period_ns / (2 if dispatcher.depth else 1):
                self._reported_ns, status = now_ns, self._report(now_ns)
            due = status and now_ns - self._committed_ns >= self._calm_ns
            if (due or dispatcher.spill.worth_sealing) and not checkpointer.busy:
                self._committed_ns = now_ns
                self._commit(status, lazily=True)
        self._finish()

    def _hand_out(self, heard: JobOutput) -> None:
        self._delivery.put_messages(heard.messages, heard.late)
        if self._uploaders or self._config.plan.settings.outbox.raw != "off":
            recorder = self._checkpointer.recorder
            recorder.hear(heard.messages, heard.observations, heard.missions, heard.late)
        if self._follower:
            self._tell(self._follower.hear(heard.frames, heard.messages, heard.late))
        if not heard.late:
            self._watch_list.hear(heard.messages, time.monotonic_ns())

    def _tell(self, events: list[Observation]) -> None:
        for event in () if self._stopped else events:
            log.info("%s: %s", event.target, event.event)
        if self._uploaders:
            self._checkpointer.recorder.observe(events, self._checkpointer.missions.present)

    def _report(self, now_ns: int) -> Status:
        dispatcher = self._dispatcher
        self._take_commands()
        self._watch_list.tick(now_ns)
        ranker = dispatcher.ranker
        self._checkpointer.recorder.watched = [*ranker.watched.tolist(), *ranker.shares.weights]
        dispatcher.expire_spill(self._checkpointer.running_ns)
        dispatcher.ledger.totals.unwritten_messages += self._output.take_lost()
        status = self._status()
        self._checkpointer.recorder.note_gain(self._loop.link.radio)
        if self._follower:
            waiting_ns = int(status.gauges.oldest_age_s * 1e9)
            self._tell(self._follower.tick(self._checkpointer.covered_ns - waiting_ns))
        if self._supervision.finished and self._config.plan.protocol.slow_frames:
            dispatcher.ends_ns = self._supervision.deadline * 1e9
        self._warnings.update(status, now_ns)
        self._delivery.put_status(status)
        if dispatcher.spill.refusal not in self._refusals_told:
            self._refusals_told.add(dispatcher.spill.refusal)
            log.warning(
                "the spill takes no more, as %s; frames go as under snr", dispatcher.spill.refusal
            )
        if self._output.closed and not self._supervision.stopping:
            self._closed_first = True
            self._supervision.channel.send("closed")
        stuck_ns = STUCK_JOB_HANGS * self._config.plan.settings.node.hang_s * 1e9
        if dispatcher.job is None or now_ns - dispatcher.job.started_ns < stuck_ns:
            self._supervision.heartbeat()
        return status

    def _note_gaps(self) -> None:
        gaps = self._dispatcher.ledger.cut_gaps()
        self._delivery.put_gaps(gaps)
        self._checkpointer.note_gaps(gaps)

    def _commit(self, status: Status | None = None, lazily: bool = False) -> None:
        self._note_gaps()
        if not self._checkpointer.busy:
            self._checkpointer.commit(status or self._status(), self._loop.wake, lazily)

    def _await_disk(self) -> None:
        self._checkpointer.wait(LAST_WRITE_S)
        self._checkpointer.poll(self._dispatcher, "", self._loop.wake)
        self._supervision.heartbeat()

    def _deliver_last(self) -> None:
        """Commit until the outbox is empty, or its readers have had their few seconds."""
        deadline, uploaders = time.monotonic() + LAST_UPLINK_S, self._uploaders.values()
        for attempt in itertools.count():
            if attempt == 0 or any(uploader.wants_batch for uploader in uploaders):
                self._commit()
                self._await_disk()
            for uploader in uploaders if attempt == 0 else ():
                uploader.hurry()
            if all(uploader.all_delivered for uploader in uploaders):
                return
            if time.monotonic() > deadline:
                self._commit()  # so that `coherer status` can say why
                self._await_disk()
                return
            self._supervision.heartbeat()
            for uploader in uploaders:
                uploader.wait(0.02)

    def _finish(self) -> None:
        dispatcher, spill = self._dispatcher, self._dispatcher.spill
        self._loop.link.receiver.closed = True
        self._loop.link.grant()
        dispatcher.losses.book_shed_work()
        self._warnings.finish(self._status(), time.monotonic_ns())
        self._await_disk()
        dispatcher.shut_down(time.monotonic_ns())
        self._checkpointer.settle_dead_runs()
        if not self._config.keeps_state:
            spill.seal(0)
            for number in list(spill.segments):
                dispatcher.lose(spill.remove(number, Reason.SHUTDOWN))
        self._commit()
        self._await_disk()
        self._note_gaps()  # for segments that the disk has just refused
        self._feeds.close(LAST_WRITE_S / 4)
        self._supervision.heartbeat()
        self._output.wait(LAST_WRITE_S / 2)
        dispatcher.ledger.totals.unwritten_messages += self._output.take_lost(giving_up=True)
        self._stopped = True
        if self._follower:
            self._tell(self._follower.close(self._checkpointer.covered_ns))
        self._deliver_last()
        self._supervision.channel.send("done", dispatcher.totals())


def run(supervision: Supervision) -> None:
    config = msgspec.convert(supervision.config(), StageConfig)
    warm_decoder(plan := config.plan)
    fed = [*(name for name, _ in config.listeners), *map(url_format, plan.settings.output.connect)]
    if _annotates(plan) or any(map(plan.protocol.has_fields, fed)):
        warm_fields(plan, with_map=plan.keeps_map)
    if cached_anew():
        supervision.compiled()
    stage = DecoderStage(config, supervision)
    supervision.ready(plan.settings.node.hang_s)
    stage.run()
