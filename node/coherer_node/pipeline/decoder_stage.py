"""The decoder stage of a live node: the sockets, threads and outputs around `DecoderLogic`."""

import time
from functools import partial
from pathlib import Path

import zmq

from coherer_core.kernels import begin_streaming, cached_anew
from coherer_core.uplink.condition import NO_SAMPLES_S
from coherer_core.uplink.status import Source, Status
from coherer_node.config.plan import Plan
from coherer_node.link.keys import read_keys
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.outbox.clip_sender import ClipSender
from coherer_node.outbox.uploader import Uploader
from coherer_node.pipeline.clips.keeper import ClipKeeper
from coherer_node.pipeline.decoder_logic import DecoderLogic, Hooks, Wait
from coherer_node.pipeline.decoding import DecodingLoop, live_dispatcher
from coherer_node.pipeline.delivery import Delivery
from coherer_node.pipeline.warm_up import warm_decoder_stage
from coherer_node.pipeline.worker import Worker, parses_fields
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.supervision.stage import Supervision
from coherer_node.supervision.stage_config import StageConfig
from coherer_node.system.clocks import Clocks
from coherer_node.system.cpu_limit import CpuLimit

# A job counts as hung after this many times `hang_s`, since a busy machine may starve it of CPU.
STUCK_JOB_HANGS = 4
# The longest waits of a shutdown. Longer waits save more from a slow disk or reader, and delay the
# stop when one is stuck.
LAST_COMMIT_S, LAST_FEEDS_S, LAST_OUTPUT_S, LAST_CLIPS_S = 2.0, 0.5, 1.0, 5.0
SHUTDOWN_POLL_S = 0.02


def _make_uploaders(plan: Plan, clocks: Clocks) -> dict[str, Uploader]:
    """Return an uploader for each uplink that is set. Only those transports are imported."""
    settings, uploaders = plan.settings, {}
    if settings.central.url:
        from coherer_node.outbox.to_central import ToCentral

        uploaders["central"] = Uploader("central", ToCentral(settings.central), plan.stream, clocks)
    if settings.mqtt.url:
        from coherer_node.outbox.to_mqtt import ToMqtt

        uploaders["mqtt"] = Uploader("mqtt", ToMqtt(settings.mqtt), plan.stream, clocks)
    return uploaders


class DecoderStage:
    """Runs the decoding loop until the DSP stage has ended, and then shuts down."""

    def __init__(self, config: StageConfig, supervision: Supervision) -> None:
        plan, clocks = config.plan, Clocks()
        self._config, self._supervision = config, supervision
        self._uploaders = uploaders = _make_uploaders(plan, clocks)
        checkpointer = Checkpointer(
            Path(config.state), plan, config.supervisor_id, uploaders, clocks, config.launched_ns
        )
        worker = Worker(plan, annotating=parses_fields(plan), observing=bool(uploaders))
        self._dispatcher = dispatcher = live_dispatcher(
            plan, worker.threads, checkpointer.ledger, checkpointer.spill
        )
        link = ReceivingEnd(
            zmq.Context(), config.address, plan.protocol.can_decode, dispatcher,
            read_keys(plan.settings.link), checkpointer.decoder_id,
        )  # fmt: skip
        limit = CpuLimit(Path(config.scratch).parent, is_dsp=False)
        link.at_cpu_limit = limit.is_reached
        self._loop = DecodingLoop(link, dispatcher, worker, limit, not plan.protocol.slow_frames)
        hooks = Hooks(
            wake=self._loop.wake,
            put_notes=lambda notes: self._delivery.put_notes(notes),
            complete_status=self._complete_status,
            take_unwritten=lambda: self._delivery.output.take_lost(),
            dsp_starting=lambda: supervision.dsp_starting,
        )
        self._logic = DecoderLogic(plan, link, dispatcher, checkpointer, uploaders, clocks, hooks)
        self._delivery: Delivery = Delivery(config, link, self._logic.first_status)
        self._logic.follower = self._delivery.follower
        if plan.settings.clips.seconds:
            self._start_clips()
        self._reader_left = False  # standard output was closed before any request to stop
        if checkpointer.submitter:
            checkpointer.submitter.wake = self._loop.wake
        for sender in self._logic.senders:
            sender.start()
        supervision.on_message = self._loop.wake

    def _start_clips(self) -> None:
        config, plan = self._config, self._config.plan
        scratch, state = Path(config.scratch), Path(config.state)
        keeper = ClipKeeper(plan, scratch, state, self._logic.first_status)
        self._logic.clips, self._dispatcher.on_untried = keeper, keeper.fates.add
        keeper.start()
        if uploader := self._uploaders.get("central"):
            from coherer_node.outbox.to_central import ToCentral

            put_piece = partial(ToCentral(plan.settings.central).put_piece, plan.stream)
            uploader.clips = sender = ClipSender(keeper, put_piece, uploader.quiet)
            sender.start()

    def run(self) -> None:
        logic, supervision = self._logic, self._supervision
        while not self._should_stop():
            logic.draining = supervision.dsp_ended
            if output := self._loop.step(logic.next_tick_s):
                self._delivery.put_messages(output.messages, output.late)
                logic.record(output)
            if status := logic.tick():
                self._delivery.put_status(status)
                self._keep_up_with_supervisor()
        for event in logic.shut_down(self._config.keeps_state):
            self._wait_for(event)
        while self._delivery.awaits_last_look():
            time.sleep(SHUTDOWN_POLL_S)
            supervision.heartbeat()
        supervision.channel.send("done", self._dispatcher.totals())

    def _should_stop(self) -> bool:
        """Return whether the DSP stage has ended, and the frames are drained or the time is up."""
        supervision, dispatcher = self._supervision, self._dispatcher
        if not supervision.dsp_ended:
            return False
        # Frames in a spill that outlives this process can wait for the next process.
        spill_can_wait = supervision.stopping and self._config.keeps_state
        drained = self._loop.idle and self._delivery.output.idle and not dispatcher.spill.frames
        queue_drained = dispatcher.in_memory == 0
        return (
            drained or (spill_can_wait and queue_drained) or time.monotonic() > supervision.deadline
        )

    def _keep_up_with_supervisor(self) -> None:
        """Take the supervisor's deadline, report a closed output, and send a heartbeat."""
        supervision, plan, job = self._supervision, self._config.plan, self._dispatcher.job
        if supervision.dsp_ended and plan.protocol.slow_frames:
            self._dispatcher.stop_deadline_ns = supervision.deadline * 1e9
        if self._delivery.output.closed and not supervision.stopping:
            self._reader_left = True
            supervision.channel.send("closed")
        stuck_ns = STUCK_JOB_HANGS * plan.settings.node.hang_s * 1e9
        if job is None or time.monotonic_ns() - job.started_ns < stuck_ns:
            supervision.heartbeat()

    def _complete_status(self, status: Status) -> None:
        status.health.source = self._source_fault(status.health.no_samples_s)
        status.feeds = self._delivery.feeds.report()
        if status.stopped:
            status.ended_by = self._reason_for_stop()
            self._delivery.put_status(status)

    def _source_fault(self, no_batch_s: float) -> str:
        """Return the `Source` that says why no frames arrive, or "" if the DSP stage is working."""
        supervision, link = self._supervision, self._loop.link
        if supervision.stopping:
            return Source.STOPPING
        if supervision.dsp_ended:
            return Source.FAILED if supervision.dsp_failed else Source.ENDED
        if supervision.dsp_down:
            return Source.DIED
        remote = self._config.plan.settings.link.listen is not None
        if link.ended:
            return Source.LEFT if remote else Source.ENDED
        # A stage that only lacks samples still sends hellos.
        if min(no_batch_s, (time.monotonic_ns() - link.peer_spoke_ns) * 1e-9) <= NO_SAMPLES_S:
            return ""
        if remote:
            return Source.CUT_OFF if link.receiver.dsp_id else Source.AWAITED
        return Source.STALLED

    def _reason_for_stop(self) -> str:
        """Return why the node stopped, or "" if it was told to stop or a replay ended."""
        supervision, replay = self._supervision, self._config.plan.replay
        if self._reader_left and not replay:
            return "the reader of its standard output left"
        if supervision.stopping:
            return ""
        if supervision.dsp_failed:
            return "its DSP stage kept failing"
        return "" if replay else "its input ended"

    def _wait_for(self, event: Wait) -> None:
        if event is Wait.DISK:
            self._logic.checkpointer.wait(LAST_COMMIT_S)
        elif event is Wait.OUTPUTS:
            output = self._delivery.output
            self._delivery.feeds.close(LAST_FEEDS_S)
            self._supervision.heartbeat()
            output.wait(LAST_OUTPUT_S)
            self._dispatcher.ledger.totals.unwritten_messages += output.take_lost(giving_up=True)
        elif event is Wait.CLIPS and (clips := self._logic.clips):
            clips.close()
            until_s = time.monotonic() + LAST_CLIPS_S
            while not clips.wait(SHUTDOWN_POLL_S) and time.monotonic() < until_s:
                self._supervision.heartbeat()
        else:
            for sender in self._logic.senders:
                sender.wait(SHUTDOWN_POLL_S)
        self._supervision.heartbeat()


def run(config: StageConfig, supervision: Supervision) -> None:
    """Load the kernels, and run the decoder stage. This is the entry point of its process."""
    warm_decoder_stage(plan := config.plan, [name for name, _ in config.listeners])
    if cached_anew():
        supervision.compiled()
    stage = DecoderStage(config, supervision)
    begin_streaming()
    supervision.ready(plan.settings.node.hang_s)
    stage.run()
