"""The DSP stage of a live node."""

import contextlib
import itertools
import logging
import os
import secrets
import time
from functools import partial
from pathlib import Path

import msgspec
import zmq

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array, cached_anew
from coherer_dsp.framer import detect_frames
from coherer_dsp.frontend.spectrum import BINS, FINE_BINS, measure_spectrum
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.live import Live
from coherer_dsp.radios.streams import Pipe, open_nonblocking
from coherer_dsp.recordings.iq_recorder import IqRecorder
from coherer_dsp.schedule import Schedule, Step
from coherer_dsp.sources import Replay, Start, shortened
from coherer_node.link.keys import read_keys
from coherer_node.link.sockets import SendingEnd
from coherer_node.pipeline.block_planning import BlockPlanner, fitting_frames
from coherer_node.pipeline.warm_up import warm_dsp
from coherer_node.state.folder import Tally, dead_runs, forget_run
from coherer_node.supervision.stage import HEARTBEAT_S, Supervision
from coherer_node.supervision.stage_config import POSITION, POSITION_FILE, StageConfig
from coherer_node.system.cpu_limit import CpuLimit
from coherer_queues.link.credit import MAX_DEAD_RUNS, SPECTRUM_NS, WATERFALL_NS, WINDOW, Sender
from coherer_queues.queue.shedding import PATIENCE_S

log = logging.getLogger(__name__)

MAX_BLOCK_SAMPLES = 1 << 20
BATCH_FRAMES = 512
CREDIT_S = 0.005  # between looks for credit, while batches wait for it
SETTLED_S = 3.0  # by when a far decoder has committed what we told it of dead runs
UNANSWERED_S = 5.0  # with a far decoder, before we say that it does not answer


class DspStage:
    def __init__(self, config: StageConfig, supervision: Supervision) -> None:
        self._config, self._plan, self._supervision = config, config.plan, supervision
        run, self._state, link = secrets.token_hex(8), Path(config.state), config.plan.settings.link
        self._far = link.connect is not None
        self._sender = Sender(config.plan.frame_signal, run)
        if self._far:
            self._sender.dead = dict(itertools.islice(dead_runs(self._state), MAX_DEAD_RUNS))
        self._link = SendingEnd(zmq.Context(), config.address, self._sender, read_keys(link))
        self._tally = Tally(self._state, run)
        self._schedule = Schedule([Step(0, 1.0)], config.plan.signal.rate_hz)  # a radio's
        self._position = os.open(Path(config.scratch) / POSITION_FILE, os.O_CREAT | os.O_RDWR)
        decoding, queue = config.plan.settings.decoder, config.plan.settings.queue
        self._demodulator = config.plan.part("demodulator")(config.plan.signal, decoding.effort)
        self._planner = BlockPlanner(decoding.effort, queue.max_frames, decoding.block_s)
        self._limit = CpuLimit(Path(config.scratch).parent, is_dsp=True)
        self._source: Live | Replay | None = None
        self._live: Live | None = None
        self._sample_s = 0.0  # of the wall clock, for each sample of the block
        tuning = config.plan.tuning
        self._gain = GainControl(tuning, Path(config.scratch) / "gain") if tuning else None

    def _wait(self, seconds: float) -> bool:
        self._link.pump(min(seconds, HEARTBEAT_S))
        self._supervision.heartbeat()
        if self._live:
            self._live.patience_s = CREDIT_S if self._sender.unsent else HEARTBEAT_S
        return not self._supervision.stopping

    def _await_decoder(self) -> None:
        complain_at = time.monotonic() + UNANSWERED_S if self._far else None
        while self._sender.grant is None and self._wait(HEARTBEAT_S):
            if complain_at and time.monotonic() > complain_at:
                complain_at = None
                log.warning(
                    "no decoder answers at %s; check that it runs, has no other DSP stage, "
                    "and that each end has the other's key",
                    self._config.address,
                )

    def _open_source(self, start: Start, held: contextlib.ExitStack) -> Live | Replay:
        plan = self._plan
        if gain := self._gain:
            live = Live(gain.open, True, plan.signal, start, self._wait, gain.apply)
            return held.enter_context(contextlib.closing(live))
        file = open_nonblocking(plan.recording)
        if file.seekable():  # a file given to `run` stands in for a radio too
            size = plan.signal.sample_format.sample_bytes
            length = plan.load.loop_samples if plan.load else file.seek(0, os.SEEK_END) // size
            segments = [] if plan.load else shortened(plan.recording.segments, plan.signal.rate_hz)
            length += sum(segment.pause for segment in segments)
            steps = plan.load.steps if plan.load else [Step(length * plan.loops, plan.speed)]
            self._schedule = Schedule(steps, plan.signal.rate_hz)
            return Replay(file, size, length, self._schedule, start, self._wait, segments)
        return Live(partial(Pipe, file), False, plan.signal, start, self._wait)

    @property
    def _lag_s(self) -> float:
        return max(self._source.waiting_s, 0) if self._source else 0.0

    def _rest(self) -> None:
        """A far decoder's limit on CPU is for its own machine."""
        grant, own = self._sender.grant, self._plan.settings.decoder.max_cpu
        self._limit.cores = own if self._far or not grant else grant.max_cpu
        until_ns = time.monotonic_ns() + self._limit.charge(time.monotonic_ns())[0]
        while (left_ns := until_ns - time.monotonic_ns()) > 0 and self._wait(left_ns * 1e-9):
            pass

    def _await_room(self, batch: Batch) -> None:
        """Frames are not dropped on the link of a decoder that is up, however slow it is."""
        sender = self._sender
        while not sender.has_room(batch, now_ns := time.monotonic_ns()):
            if not (sender.decoder_is_up(now_ns) and self._wait(HEARTBEAT_S)):
                return

    def _wait_while_held(self) -> None:
        in_flight = WINDOW if self._far else 1
        while self._sender.is_held(in_flight, lag_s := self._lag_s, time.monotonic_ns()):
            if not self._wait(PATIENCE_S - lag_s):
                return

    def _block_samples(self, first: int) -> int:
        self._rest()
        sender, block = self._sender, self._planner.plan(self._sender.grant)
        self._demodulator.effort = sender.effort = block.effort
        sender.is_sample, self._sample_s = block.is_sample, self._schedule.due(first)[1] * 1e-9
        return min(int(block.seconds / self._sample_s), MAX_BLOCK_SAMPLES)

    def _batch_frames(self) -> int:
        return min(BATCH_FRAMES, fitting_frames(self._planner.capacity))

    def _open_iq_recorder(self, held: contextlib.ExitStack) -> IqRecorder | None:
        plan, record = self._plan, self._plan.settings.record
        if record.folder is None:
            return None
        centre_hz = plan.frequency_hz - plan.signal.offset_hz
        iq_recorder = IqRecorder(Path(record.folder), record.max_bytes, plan.signal, centre_hz)
        return held.enter_context(contextlib.closing(iq_recorder))

    def _begin_block(self, raw: Array) -> None:
        plan, size = self._plan, self._plan.signal.sample_format.sample_bytes
        self._sender.lag_s = round(self._lag_s, 3)
        self._planner.begin(len(raw) // size * self._sample_s, self._lag_s, time.monotonic_ns())
        bins, every_ns = (
            (FINE_BINS, WATERFALL_NS) if plan.protocol.follower else (BINS, SPECTRUM_NS)
        )
        measure = partial(measure_spectrum, raw, plan.signal, plan.frequency_hz, bins)
        self._sender.offer_spectrum(measure, time.monotonic_ns(), every_ns)

    def _forget_dead_runs(self) -> None:
        for run in self._sender.dead:
            with contextlib.suppress(OSError):
                forget_run(self._state, run)
        self._sender.dead = {}

    def run(self) -> None:
        plan, sender, saved = self._plan, self._sender, os.read(self._position, POSITION.size)
        self._await_decoder()
        start = Start(*POSITION.unpack(saved)) if saved else Start.now()
        settled_at, gain = time.monotonic() + SETTLED_S, self._gain
        with contextlib.ExitStack() as held:
            source, iq_recorder = self._open_source(start, held), self._open_iq_recorder(held)
            self._source, self._live = source, source if isinstance(source, Live) else None
            self._supervision.ready(plan.settings.node.hang_s)
            for framed in detect_frames(
                source, self._demodulator, plan.signal, self._block_samples, self._batch_frames,
                start.next_sample, iq_recorder.put if iq_recorder else None,
                inspect=self._begin_block,
            ):  # fmt: skip
                self._tally.note(sender.produced + len(framed.batch))
                self._planner.note(len(framed.batch))
                self._await_room(framed.batch)
                sender.put(
                    framed.batch,
                    framed.blind,
                    time.monotonic_ns(),
                    False,
                    gain.observe(framed.radio, time.monotonic()) if gain else framed.radio,
                    framed.listened,
                )
                origin_ns = self._live.origin_ns if self._live else start.monotonic_ns
                with contextlib.suppress(OSError):
                    position = POSITION.pack(start.wall_ns, origin_ns, framed.next_sample)
                    os.pwrite(self._position, position, 0)
                self._wait(0)
                self._wait_while_held()
                if gain and sender.grant:
                    gain.commanded = sender.grant.gain_db
                if sender.dead and not sender.backlog and time.monotonic() > settled_at:
                    self._forget_dead_runs()
            sender.put(Batch.empty(plan.frame_signal), [], time.monotonic_ns(), last=True)
            self._wait(0)
        while sender.backlog and not (self._far and time.monotonic() > self._supervision.deadline):
            self._wait(HEARTBEAT_S)


def run(supervision: Supervision) -> None:
    config = msgspec.convert(supervision.config(), StageConfig)
    warm_dsp(config.plan)
    if cached_anew():
        supervision.compiled()
    DspStage(config, supervision).run()
