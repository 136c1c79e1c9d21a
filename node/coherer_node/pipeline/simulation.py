"""Play a recording's traces through a node on a simulated clock and simulated cores.

The planning of blocks, the link, the queue, the shedding of work and the spill are the node's own.
The traces stand in for the demodulator and the decoder, and `Machine` for the time that they take.
A frame gives the messages that it gave at first, and the disk is assumed to keep up.
"""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from coherer_core.buckets import SECOND_NS, Span
from coherer_core.efforts import EFFORTS
from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import OVERRUN
from coherer_core.records.targets import target_key
from coherer_decoder.messages import CLOCK_HZ
from coherer_dsp.schedule import Schedule
from coherer_dsp.sources import BUFFER_S
from coherer_node.config.plan import Plan
from coherer_node.link.intake import Intake
from coherer_node.pipeline.block_planning import BlockPlanner, max_batch_frames
from coherer_node.pipeline.decoding import RATE_CAP_POLL_S
from coherer_node.pipeline.dispatching import JobOutput, finish_job, set_work_limits
from coherer_node.pipeline.dsp_stage import BATCH_FRAMES, MAX_BLOCK_SAMPLES
from coherer_node.pipeline.trace import FrameResults
from coherer_node.pipeline.watch_list import WatchList
from coherer_node.pipeline.worker import JobResult
from coherer_node.state.checkpointer import CHECKPOINT_NS
from coherer_node.system.clocks import Clocks
from coherer_queues.link.credit import Sender
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import Comparison, Job
from coherer_queues.queue.shedding import DECODER_SHARE

HELD_POLL_NS = 10_000_000  # between the checks of a DSP stage whose batches are held back
NEXT_BATCH_SHARE = 0.25  # of a batch's cost, if it directly follows another and the caches are warm


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """The result of simulating one policy.

    Attributes:
        offered: The messages that a decoder with no limit gets from the frames that were played.
        on_time: The messages that were decoded from the queue.
        late: The messages that were decoded from the spill.
        lost: The messages that were offered but not decoded.
        by_target: The messages offered and the messages kept, for each target.
        longest_wait_s: The longest time that a frame waited, leaving out spilled frames.
        drained_s: The time from the last sample until the queue and the spill were empty.
        summary: The ledger, as `--summary` writes it.
    """

    offered: int
    on_time: int
    late: int
    by_target: dict[str, tuple[int, int]]
    longest_wait_s: float
    drained_s: float
    summary: dict[str, Any]

    @property
    def lost(self) -> int:
        return self.offered - self.on_time - self.late


class Machine(NamedTuple):
    """The simulated cores, and the seconds of CPU that work takes on one of them."""

    frame_s: Mapping[int, Array]  # to decode a frame, by the effort and the frame's row
    sample_s: Mapping[int, float]  # to search a sample, by the effort
    block_s: float = 0.0  # more, in the DSP stage, for each block
    batch_s: float = 0.0  # for each batch that the decoder stage receives
    queued_s: float = 0.0  # for each frame of such a batch
    job_s: float = 0.0
    message_s: float = 0.0  # to deliver a message
    idle_cores: float = 0.0  # the decoder stage's housekeeping
    cores: int = 1
    threads: int = 1
    thread_s: float = math.inf  # the least work for which the decoder uses one more thread


class SimulatedNode:
    """Iterate over `play` to run the node. `deliver` is called with the output of each job."""

    def __init__(
        self, plan: Plan, results: FrameResults, machine: Machine, dispatcher: Dispatcher,
        deliver: Callable[[JobOutput], object],
    ) -> None:  # fmt: skip
        self._plan, self._results, self._machine, self._deliver = plan, results, machine, deliver
        self.dispatcher, decoding = dispatcher, plan.settings.decoder
        self.now_ns = self._committed_ns = self._received_ns = 0
        self.cpu_s = {"dsp": 0.0, "decoder": 0.0}
        self._sender = Sender(plan.frame_signal, "simulated")
        self._planner = BlockPlanner(decoding.effort, dispatcher.rules.max_frames, decoding.block_s)
        self._intake = Intake(
            lambda _: True, dispatcher, "simulated", Clocks(self._clock, self._clock, boot_id=""),
            lambda _, grant: self._sender.receive(grant, self.now_ns),
        )  # fmt: skip
        effort = "auto" if plan.auto_effort else decoding.effort
        set_work_limits(dispatcher, self._intake.receiver, effort, None)
        self._watch_list = WatchList(plan.protocol, dispatcher.ranker)
        self._watch_list.replace(decoding.watch)
        weights = plan.resolution.weights if plan.resolution else {}
        dispatcher.ranker.fair_share.weights = {target_key(n): w for n, w in weights.items()}
        frames, size = results.frames, plan.frame_signal.sample_format.sample_bytes
        self._soft = np.zeros(frames["soft_count"].max(initial=0), np.int8)
        self._raw = np.zeros(int(frames["span_count"].max(initial=0)) * size, np.uint8)
        self._rows, self._loops = array("i"), array("i")  # of each frame, by its `seq`
        self._link: deque[bytes] = deque()  # sent, and not yet taken by the decoder stage
        self._disk: dict[int, Batch] = {}
        self._result: JobResult | None = None  # of the job in progress
        self._job_left_s = self._chores_s = 0.0  # The next job pays for the stage's other work.
        self._job_threads = 1.0

    def _clock(self) -> int:
        return self.now_ns

    def play(self, schedule: Schedule) -> Iterator[None]:
        """Run the DSP stage, and then drain the queue and the spill. Yield after each step."""
        sample, sender, dispatcher = 0, self._sender, self.dispatcher
        self._attend()
        while sample < schedule.samples:
            sample = self._search_block(schedule, sample)
            while sender.is_held(1, self._lag_s(schedule, sample), self.now_ns):
                self._advance(self.now_ns + HELD_POLL_NS)
            yield
        while sender.backlog or dispatcher.in_memory or dispatcher.spill.frames:
            self._advance(math.inf if dispatcher.job else self.now_ns + CHECKPOINT_NS)
            yield
        dispatcher.shut_down(self.now_ns)

    def _lag_s(self, schedule: Schedule, sample: int) -> float:
        return max(self.now_ns - schedule.due(sample)[0], 0) * 1e-9

    def _search_block(self, schedule: Schedule, first: int) -> int:
        """Send the frames of the next block, or go blind if it is too late. Return its end."""
        sender, machine = self._sender, self._machine
        block, (from_ns, sample_ns) = self._planner.plan(sender.grant), schedule.due(first)
        count = min(max(int(block.seconds * 1e9 / sample_ns), 1), MAX_BLOCK_SAMPLES)
        if is_late := self._lag_s(schedule, first + count) > BUFFER_S:
            count = schedule.samples_due(self.now_ns) - first
        end = min(first + count, schedule.samples)
        span = Span(round(from_ns), max(round(schedule.due(end)[0]), round(from_ns) + 1))
        if is_late:
            blind = Gap(
                kind="blind", count=end - first, from_ns=span.from_ns, to_ns=span.to_ns,
                policy=OVERRUN, blind_seconds=(end - first) / self._plan.signal.rate_hz,
            )  # fmt: skip
            sender.put(Batch.empty(self._plan.frame_signal), [blind], self.now_ns)
            return end
        while self.now_ns < span.to_ns:
            self._advance(span.to_ns)
        sender.effort, sender.is_sample = block.effort, block.is_sample
        sender.lag_s = round(self._lag_s(schedule, end), 3)
        self._planner.begin(span.seconds, sender.lag_s, self.now_ns)
        effort = EFFORTS.index(block.effort)
        found = self._frames(effort, first, end, span)
        self._planner.count_frames(len(found))
        batches = [*found.split(min(BATCH_FRAMES, max_batch_frames(self._planner.capacity)))]
        work_s = machine.block_s + (end - first) * machine.sample_s[effort]
        while work_s > 0:
            work_s = self._advance(math.inf, work_s)
        for number, batch in enumerate(batches):
            while not sender.has_room(batch, self.now_ns) and sender.decoder_is_up(self.now_ns):
                self._advance(self.now_ns + HELD_POLL_NS)
            sender.put(batch, [], self.now_ns, listened=None if number else span)
            self._attend()
        return end

    def _frames(self, effort: int, first: int, end: int, span: Span) -> Batch:
        """Return the frames that an effort completes in some samples, numbered and timed."""
        trace = self._results.traces[effort]
        numbers = np.arange(trace.count_before(first), trace.count_before(end))
        loops, indices = np.divmod(numbers, max(len(trace.frames), 1))
        frames = trace.frames.take(indices)
        frames["seq"] = len(self._rows) + np.arange(len(frames))
        ends = trace.ends[indices] + loops * trace.samples
        frames["captured_ns"] = np.interp(ends, (first, end), span)
        self._rows.frombytes((self._results.first_rows[effort] + indices).astype("i").tobytes())
        self._loops.frombytes(loops.astype("i").tobytes())
        return Batch(self._plan.frame_signal, frames, self._soft, self._raw)

    def _speeds(self, dsp_is_busy: bool) -> tuple[float, float]:
        """Return the cores that the DSP stage and the decoder get while they are busy."""
        limit, cores = self._plan.settings.decoder.max_cpu or math.inf, float(self._machine.cores)
        cores, dsp_share = (limit, 1 - DECODER_SHARE) if limit < cores else (cores, 0.5)
        dsp = min(cores * (dsp_share if self._result else 1), 1)
        return dsp, min(cores - dsp * dsp_is_busy, self._job_threads)

    def _advance(self, until_ns: float, dsp_left_s: float = 0.0) -> float:
        """Go on to the next event or to `until_ns`. Return the DSP stage's CPU left to spend."""
        dispatcher, (dsp, decoder) = self.dispatcher, self._speeds(dsp_left_s > 0)
        steps_s = [(until_ns - self.now_ns) * 1e-9, dsp_left_s / dsp or math.inf]
        if self._result:
            steps_s.append(self._job_left_s / decoder)
        elif dispatcher.depth or dispatcher.spill.frames:
            resting_ns = dispatcher.service_rate.resting_until_ns - self.now_ns
            steps_s.append(resting_ns * 1e-9 if resting_ns > 0 else RATE_CAP_POLL_S)
        step_ns = max(math.ceil(min(steps_s) * SECOND_NS), 1)
        self.now_ns, step_s = self.now_ns + step_ns, step_ns * 1e-9
        self._job_left_s -= step_s * decoder
        self._chores_s += step_s * self._machine.idle_cores
        self.cpu_s["dsp"] += min(step_s * dsp, dsp_left_s)
        self.cpu_s["decoder"] += step_s * decoder * bool(self._result)
        self._attend()
        return dsp_left_s - step_s * dsp

    def _attend(self) -> None:
        """Let the decoder stage act on all that has happened."""
        dispatcher = self.dispatcher
        if self._result and self._job_left_s <= 0:
            output, self._result = finish_job(dispatcher, self._result, self.now_ns), None
            if not output.late:
                self._watch_list.read_messages(output.messages, self.now_ns)
            self._deliver(output)
        dispatcher.tick(self.now_ns)
        self._receive()
        self._commit()
        if job := dispatcher.next_job(self.now_ns):
            self._start(job)
        self._receive()

    def _receive(self) -> None:
        """Exchange grants and batches, until there are no more or the queue holds them back."""
        dispatcher, machine = self.dispatcher, self._machine
        while True:
            self._intake.grant()
            self._link += self._sender.outgoing(self.now_ns)
            if not self._link or dispatcher.governor.holds_batches:
                return
            produced = dispatcher.ledger.totals.produced
            self._intake.take(b"", self._link.popleft())
            if frames := dispatcher.ledger.totals.produced - produced:
                share = NEXT_BATCH_SHARE if self._received_ns == self.now_ns else 1
                self._chores_s += share * machine.batch_s + frames * machine.queued_s
                self._received_ns = self.now_ns

    def _start(self, job: Job) -> None:
        """Look up a job's messages, and the CPU that it needs. Its probes are tried twice."""
        machine, results, frames = self._machine, self._results, job.batch.frames
        rows = np.asarray(self._rows)[frames["seq"]]
        messages, comparison = results.messages(rows, job.effort), None
        decoding_s = float(machine.frame_s[job.effort][rows].sum())
        if job.effort != job.ceiling and len(job.probes):
            probing_s = float(machine.frame_s[job.ceiling][rows[job.probes]].sum())
            decoding_s += probing_s
            comparison = Comparison(messages["frame"], probing_s / (decoding_s + machine.job_s))
            probed = results.messages(rows[job.probes], job.ceiling)
            probed["frame"] = job.probes[probed["frame"]]
            messages = np.concatenate([messages[~np.isin(messages["frame"], job.probes)], probed])
        loop_clocks = results.traces[job.effort].samples * CLOCK_HZ / self._plan.signal.rate_hz
        loops = np.asarray(self._loops)[frames["seq"][messages["frame"]]]
        messages["clock"] += np.rint(loops * loop_clocks).astype(np.int64)
        messages["captured_ns"] = frames["captured_ns"][messages["frame"]]
        threads = max(min(decoding_s // machine.thread_s, len(rows), machine.threads), 1)
        serial_s = machine.job_s + self._chores_s + len(messages) * machine.message_s
        self._job_left_s, self._chores_s = serial_s + decoding_s, 0.0
        self._job_threads = (serial_s + decoding_s) / (serial_s + decoding_s / threads or 1) or 1
        self._result = JobResult(messages, comparison, [], machine.job_s + decoding_s)

    def _commit(self) -> None:
        """Write and read the spill's segments, as a real node does at each checkpoint."""
        spill = self.dispatcher.spill
        if spill.worth_sealing or self.now_ns - self._committed_ns >= CHECKPOINT_NS:
            self._committed_ns = self.now_ns
            self._watch_list.tick(self.now_ns)
            self.dispatcher.expire_spill(self.now_ns)
            self.dispatcher.ledger.cut_gaps()
            self._disk |= {segment.number: batch for segment, batch in spill.seal(self.now_ns)}
        if wanted := spill.segment_to_load():
            spill.load(wanted.number, self._disk.pop(wanted.number))
