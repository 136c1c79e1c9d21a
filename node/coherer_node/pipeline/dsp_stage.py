"""The DSP stage of a live node: it reads samples, detects frames and sends them over the link."""

import contextlib
import itertools
import logging
import os
import pkgutil
import secrets
import threading
import time
from functools import partial
from pathlib import Path

import msgspec
import zmq

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array, begin_streaming, cached_anew
from coherer_dsp.framer import Framer
from coherer_dsp.frontend.spectrum import BINS, FINE_BINS, measure_spectrum
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.live import LiveSource
from coherer_dsp.radios.streams import Pipe, open_nonblocking
from coherer_dsp.recordings.iq_recorder import IqRecorder
from coherer_dsp.schedule import Schedule, Step
from coherer_dsp.sources import ReplaySource, StreamStart, shorten_pauses
from coherer_node.config.clipping import ring_shape
from coherer_node.config.recorded import settings_to_record
from coherer_node.link.keys import read_keys
from coherer_node.link.sockets import SendingEnd
from coherer_node.pipeline.block_planning import BlockPlanner, max_batch_frames
from coherer_node.pipeline.clips.ring import Ring
from coherer_node.pipeline.warm_up import warm_dsp
from coherer_node.state.folder import Tally, dead_stages, remove_tally
from coherer_node.supervision.stage import HEARTBEAT_S, Supervision
from coherer_node.supervision.stage_config import POSITION, POSITION_FILE, StageConfig
from coherer_node.system.cpu_limit import CpuLimit
from coherer_queues.link.credit import MAX_DEAD_STAGES, SPECTRUM_NS, WATERFALL_NS, WINDOW, Sender
from coherer_queues.queue.shedding import MAX_HOLD_DELAY_S

log = logging.getLogger(__name__)

MAX_BLOCK_SAMPLES = 1 << 20  # bounds the memory of a block's buffers
BATCH_FRAMES = 512  # at most. Larger batches cost less CPU, and make credit coarser.
CREDIT_POLL_S = 0.005  # between checks for a grant, while batches wait for credit
# By this time, a remote decoder has committed the counts of dead stages that the hello gave it.
DEAD_STAGES_COMMITTED_S = 3.0
NO_ANSWER_WARNING_S = 5.0  # before the stage warns that a remote decoder does not answer


class DspStage:
    """The source, the files and the socket around the link's `Sender`, which holds the rules."""

    def __init__(self, config: StageConfig, supervision: Supervision) -> None:
        self._config, self._plan, self._supervision = config, config.plan, supervision
        dsp_id, link = secrets.token_hex(8), config.plan.settings.link
        self._state = Path(config.state)
        self._decoder_is_remote = link.connect is not None
        self._sender = Sender(config.plan.frame_signal, dsp_id)
        if self._decoder_is_remote:
            self._sender.dead_stages = dict(
                itertools.islice(dead_stages(self._state), MAX_DEAD_STAGES)
            )
        self._link = SendingEnd(zmq.Context(), config.address, self._sender, read_keys(link))
        self._tally = Tally(self._state, dsp_id)
        self._schedule = Schedule([Step(0, 1.0)], config.plan.signal.rate_hz)  # real time
        self._position = os.open(Path(config.scratch) / POSITION_FILE, os.O_CREAT | os.O_RDWR)
        decoding, queue = config.plan.settings.decoder, config.plan.settings.queue
        self._demodulator = config.plan.part("demodulator")(config.plan.signal, decoding.effort)
        self._planner = BlockPlanner(decoding.effort, queue.max_frames, decoding.block_s)
        self._limit = CpuLimit(Path(config.scratch).parent, is_dsp=True)
        self._source: LiveSource | ReplaySource | None = None
        self._live: LiveSource | None = None
        self._sample_s = 0.0  # wall-clock time for each sample of the current block
        tuning = config.plan.tuning
        self._gain = GainControl(tuning, Path(config.scratch) / "gain") if tuning else None

    def _wait(self, seconds: float) -> bool:
        """Serve the link for up to `seconds`. Return False once the stage is told to stop."""
        self._link.pump(min(seconds, HEARTBEAT_S))
        self._supervision.heartbeat()
        if self._live:
            self._live.max_wait_s = CREDIT_POLL_S if self._sender.unsent else HEARTBEAT_S
        return not self._supervision.stopping

    def _await_decoder(self) -> None:
        warn_at = time.monotonic() + NO_ANSWER_WARNING_S if self._decoder_is_remote else None
        while self._sender.grant is None and self._wait(HEARTBEAT_S):
            if warn_at and time.monotonic() > warn_at:
                warn_at = None
                log.warning(
                    "no decoder answers at %s; check that it is running, that it has no other "
                    "DSP stage, and that each end has the other's key",
                    self._config.address,
                )

    def _open_source(
        self, start: StreamStart, resources: contextlib.ExitStack
    ) -> LiveSource | ReplaySource:
        plan, tap = self._plan, None
        if plan.settings.clips.seconds:
            tap = Ring.create(Path(self._config.scratch), ring_shape(plan))
        if gain := self._gain:
            live = LiveSource(gain.open, True, plan.signal, start, self._wait, gain.apply, tap)
            return resources.enter_context(contextlib.closing(live))
        file = open_nonblocking(plan.recording)
        if file.seekable():  # A file stands in for a radio, even under `coherer run`.
            size = plan.signal.sample_format.sample_bytes
            length = plan.load.loop_samples if plan.load else file.seek(0, os.SEEK_END) // size
            segments = (
                [] if plan.load else shorten_pauses(plan.recording.segments, plan.signal.rate_hz)
            )
            length += sum(segment.pause_samples for segment in segments)
            steps = plan.load.steps if plan.load else [Step(length * plan.loops, plan.speed)]
            self._schedule = Schedule(steps, plan.signal.rate_hz)
            return ReplaySource(
                file, size, length, self._schedule, start, self._wait, segments, tap
            )
        return LiveSource(partial(Pipe, file), False, plan.signal, start, self._wait, tap=tap)

    @property
    def _lag_s(self) -> float:
        return max(self._source.waiting_s, 0) if self._source else 0.0

    def _rest_for_cpu_limit(self) -> None:
        """Rest to keep within the CPU limit. A remote decoder's limit is for its own machine."""
        grant, own = self._sender.grant, self._plan.settings.decoder.max_cpu
        self._limit.cores = own if self._decoder_is_remote or not grant else grant.max_cpu
        until_ns = time.monotonic_ns() + self._limit.charge(time.monotonic_ns())[0]
        while (left_ns := until_ns - time.monotonic_ns()) > 0 and self._wait(left_ns * 1e-9):
            pass

    def _await_room(self, batch: Batch) -> None:
        """Wait for buffer space. The link drops no frames while the decoder is up, even if slow."""
        sender = self._sender
        while not sender.has_room(batch, now_ns := time.monotonic_ns()):
            if not (sender.decoder_is_up(now_ns) and self._wait(HEARTBEAT_S)):
                return

    def _wait_while_held(self) -> None:
        """Let samples wait in the source's buffer while the decoder leaves batches unread."""
        in_flight = WINDOW if self._decoder_is_remote else 1
        while self._sender.is_held(in_flight, lag_s := self._lag_s, time.monotonic_ns()):
            if not self._wait(MAX_HOLD_DELAY_S - lag_s):
                return

    def _plan_block(self, first: int) -> int:
        """Set the effort for the block that starts at sample `first`, and return its samples."""
        self._rest_for_cpu_limit()
        sender, block = self._sender, self._planner.plan(self._sender.grant)
        self._demodulator.effort = sender.effort = block.effort
        sender.is_sample, self._sample_s = block.is_sample, self._schedule.due(first)[1] * 1e-9
        return min(int(block.seconds / self._sample_s), MAX_BLOCK_SAMPLES)

    def _batch_frames(self) -> int:
        return min(BATCH_FRAMES, max_batch_frames(self._planner.capacity))

    def _open_iq_recorder(self, resources: contextlib.ExitStack) -> IqRecorder | None:
        plan, record = self._plan, self._plan.settings.record
        if record.folder is None:
            return None
        iq_recorder = IqRecorder(
            Path(record.folder), record.max_bytes, plan.signal,
            plan.frequency_hz - plan.signal.offset_hz,
            settings_to_record(plan.settings, plan.signal),
        )  # fmt: skip
        return resources.enter_context(contextlib.closing(iq_recorder))

    def _begin_block(self, raw: Array) -> None:
        """Note the lag of a block that has arrived, and measure its spectrum if one is wanted."""
        plan, size = self._plan, self._plan.signal.sample_format.sample_bytes
        self._sender.lag_s = round(self._lag_s, 3)
        self._planner.begin(len(raw) // size * self._sample_s, self._lag_s, time.monotonic_ns())
        bins, every_ns = (
            (FINE_BINS, WATERFALL_NS) if plan.protocol.follower else (BINS, SPECTRUM_NS)
        )
        measure = partial(measure_spectrum, raw, plan.signal, plan.frequency_hz, bins)
        self._sender.offer_spectrum(measure, time.monotonic_ns(), every_ns)

    def _remove_dead_tallies(self) -> None:
        for dsp_id in self._sender.dead_stages:
            with contextlib.suppress(OSError):
                remove_tally(self._state, dsp_id)
        self._sender.dead_stages = {}

    def _start_watcher(self) -> None:
        """Start the protocol's watcher of the files that its settings name, if it has one."""
        resolver, resolution = self._plan.protocol.resolver, self._plan.resolution
        if resolver and resolver.watcher and resolution:
            given: tuple[object, object] = (
                msgspec.convert(resolution.settings, resolver.result),
                self._demodulator,
            )
            watcher = pkgutil.resolve_name(resolver.watcher)
            threading.Thread(target=watcher, args=given, name="watcher", daemon=True).start()

    def run(self) -> None:
        plan, sender, saved = self._plan, self._sender, os.read(self._position, POSITION.size)
        self._start_watcher()
        self._await_decoder()
        start = StreamStart(*POSITION.unpack(saved)) if saved else StreamStart.now()
        settled_at, gain = time.monotonic() + DEAD_STAGES_COMMITTED_S, self._gain
        with contextlib.ExitStack() as resources:
            source = self._open_source(start, resources)
            iq_recorder = self._open_iq_recorder(resources)
            self._source, self._live = source, source if isinstance(source, LiveSource) else None
            buffer_bytes = getattr(self._demodulator, "buffer_bytes", 0)
            self._supervision.ready(plan.settings.node.hang_s, buffer_bytes)
            for framed in Framer(
                source, self._demodulator, plan.signal, self._plan_block, self._batch_frames,
                start.next_sample, iq_recorder.put if iq_recorder else None,
                inspect=self._begin_block,
            ):  # fmt: skip
                self._tally.note(sender.produced + len(framed.batch))
                self._planner.count_frames(len(framed.batch))
                self._await_room(framed.batch)
                sender.put(
                    framed.batch,
                    framed.blind,
                    time.monotonic_ns(),
                    radio=gain.observe(framed.radio, time.monotonic()) if gain else framed.radio,
                    listened=framed.listened,
                )
                origin_ns = self._live.origin_ns if self._live else start.monotonic_ns
                with contextlib.suppress(OSError):
                    position = POSITION.pack(start.wall_ns, origin_ns, framed.next_sample)
                    os.pwrite(self._position, position, 0)
                self._wait(0)
                self._wait_while_held()
                if gain and sender.grant:
                    gain.commanded_gain_db = sender.grant.gain_db
                if sender.dead_stages and not sender.backlog and time.monotonic() > settled_at:
                    self._remove_dead_tallies()
            sender.put(Batch.empty(plan.frame_signal), [], time.monotonic_ns(), last=True)
            self._wait(0)
        while sender.backlog and not (
            self._decoder_is_remote and time.monotonic() > self._supervision.deadline
        ):
            self._wait(HEARTBEAT_S)


def run(config: StageConfig, supervision: Supervision) -> None:
    """Load the kernels, and run the DSP stage. This is the entry point of its process."""
    warm_dsp(config.plan)
    if cached_anew():
        supervision.compiled()
    begin_streaming()
    DspStage(config, supervision).run()
