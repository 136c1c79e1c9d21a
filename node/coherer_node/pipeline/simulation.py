"""Play a recording's frames through the real queue, throttle and spill, on a simulated clock.

The recording is decoded once. In the simulation each frame gives the messages that it gave then,
and every frame costs the decoder the same time. The DSP stage and the disk are assumed to keep up.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from coherer_core.buckets import SECOND_NS
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_core.records.targets import TargetNames, target_key
from coherer_core.wire import Header
from coherer_decoder.messages import target_names
from coherer_decoder.notices import Notice
from coherer_dsp.blocks import Readable
from coherer_node.config.plan import Plan
from coherer_node.pipeline.block_planning import BLOCK_S, max_batch_frames
from coherer_node.pipeline.direct import decode_directly
from coherer_node.pipeline.watch_list import WatchList, all_notices
from coherer_node.state.checkpointer import CHECKPOINT_NS
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.ranking import TOP_RANK, Ranker
from coherer_queues.queue.service_rate import MAX_JOB_FRAMES
from coherer_queues.queue.spill import Spill
from coherer_queues.queue.throttle import Throttle

DSP_ID = "simulated"
# The dispatcher is told of a job of this length, so that it knows the service rate from the start.
PRIMING_S = 100
# A backlog is drained in steps of this share of its length. Smaller steps time the end more
# exactly, but take longer to simulate.
DRAIN_STEP_SHARE = 1 / 8


class _CountingReader:
    """Counts the bytes that are read from a stream."""

    def __init__(self, stream: Readable) -> None:
        self._stream, self.nbytes = stream, 0

    def readinto(self, buffer: memoryview, /) -> int:
        self.nbytes += (count := self._stream.readinto(buffer))
        return count


@dataclass(frozen=True)
class Trace:
    """The frames of a recording, with the result of decoding each."""

    frames: Array  # the headers alone
    due_s: Array  # the time in the recording at which each frame was complete
    targets: list[list[int]]  # for each frame, the target of each of its messages
    names: TargetNames
    seconds: float
    cpu_s: float  # the CPU time that the decoder took
    notices: dict[int, list[Notice]] = field(default_factory=dict)  # by the index of the frame

    @classmethod
    def of(cls, plan: Plan, stream: Readable) -> "Trace":
        """Decode a whole recording, and return its trace."""
        parts, targets = [np.zeros(0, FRAME)], list[list[int]]()
        cpu_s, counted = 0.0, _CountingReader(stream)
        names = TargetNames(plan.protocol.name, plan.protocol.target_form)
        notices: dict[int, list[Notice]] = {}
        for batch, messages, cost_s in decode_directly(plan, counted):
            for frame, notice in all_notices(plan.protocol, messages):
                notices.setdefault(len(targets) + frame, []).append(notice)
            own: list[list[int]] = [[] for _ in range(len(batch))]
            for frame, target in messages[["frame", "target"]].tolist():
                own[frame].append(target)
            parts.append(batch.frames.copy())
            targets += own
            cpu_s += cost_s
            names.learn(target_names(messages))
        frames = np.concatenate(parts)
        frames["soft_at"] = frames["span_at"] = 0
        ends = frames["sample"] + frames["span_count"].astype(np.int64) - frames["span_lead"]
        due_s = np.maximum.accumulate(ends / plan.frame_signal.rate_hz)
        read_s = counted.nbytes / plan.signal.sample_format.sample_bytes / plan.signal.rate_hz
        seconds = (
            read_s
            + sum(each.pause_samples for each in plan.recording.segments) / plan.signal.rate_hz
        )
        due_s = np.minimum(due_s, seconds * (1 - 1e-9))
        return cls(frames, due_s, targets, names, seconds, cpu_s, notices)

    def count_by(self, played_s: float) -> int:
        """Return how many frames have arrived after `played_s` of the looped recording."""
        loops, rest_s = divmod(played_s, self.seconds) if len(self.frames) else (0, 0)
        return int(loops) * len(self.frames) + int(np.searchsorted(self.due_s, rest_s, "right"))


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


class _GivenValueRanker(Ranker):
    """Ranks frames by the caller's values. Classes, and so reservations, work as usual."""

    def __init__(self, plan: Plan, values: Array) -> None:
        super().__init__(plan.settings.classes.weights, ())
        distinct, places = np.unique(values, return_inverse=True)
        self._ranks = (places * TOP_RANK // max(len(distinct) - 1, 1)).astype(np.int16)

    def rank(self, batch: Batch, now_ns: int, policies: Sequence[Policy] = ()) -> Array:
        super().rank(batch, now_ns)
        return self._ranks.take(batch.frames["seq"], mode="wrap")


class _SimulatedNode:
    """A real dispatcher, between a simulated DSP stage, decoder and disk."""

    def __init__(
        self, plan: Plan, trace: Trace, policy: Policy, frames_per_s: float, values: Array | None
    ) -> None:
        settings, frames = plan.settings, trace.frames
        self._trace, self._signal, self._rate = trace, plan.frame_signal, frames_per_s
        self.dispatcher = dispatcher = Dispatcher(
            msgspec.structs.replace(settings.queue, policy=policy), settings.classes,
            governor=Governor(settings.decoder.effort),
            job_frames=1 if plan.protocol.slow_frames else MAX_JOB_FRAMES,
            spill=Spill(settings.spill),
        )  # fmt: skip
        dispatcher.service_rate.note_served(
            dispatcher.governor.ceiling, round(PRIMING_S * frames_per_s), PRIMING_S * SECOND_NS, 0
        )
        if values is not None:
            dispatcher.ranker = _GivenValueRanker(plan, values)
        self._watch_list = WatchList(plan.protocol, dispatcher.ranker)
        self._watch_list.replace(settings.decoder.watch)
        weights = plan.resolution.weights if plan.resolution else {}
        dispatcher.ranker.fair_share.weights = {
            target_key(n): weight for n, weight in weights.items()
        }
        self._soft = np.zeros(frames["soft_count"].max(initial=0), np.int8)
        longest = int(frames["span_count"].max(initial=0)) * self._signal.sample_format.sample_bytes
        self._raw, self._throttle = np.zeros(longest, np.uint8), Throttle(DSP_ID)
        self._disk: dict[int, Batch] = {}
        self.now_ns = self._committed_ns = self.produced = self.longest_wait_ns = 0
        self.heard = {JobKind.LIVE: Counter[int](), JobKind.LATE: Counter[int]()}

    def arrive(self, produced: int) -> None:
        """Send the dispatcher the next frames, until `produced` have been sent in all."""
        dispatcher = self.dispatcher
        while (first := self.produced) < produced:
            allowance, most = dispatcher.allowance(), max_batch_frames(dispatcher.rules.max_frames)
            if probes := allowance and dispatcher.losses.sampler.request:
                allowance, most = None, probes.frames
            seq = np.arange(first, end := min(first + most, produced))
            frames = self._trace.frames.take(seq, mode="wrap")
            frames["seq"], frames["captured_ns"] = seq, self.now_ns
            batch = Batch(self._signal, frames, self._soft, self._raw)
            batch, gaps = self._throttle.apply(batch, allowance, self.now_ns)
            header = Header(
                signal=self._signal, dsp_id=DSP_ID, first_seq=first, produced=end, gaps=gaps,
                is_sample=bool(probes),
            )  # fmt: skip
            dispatcher.receive(header, batch, self.now_ns)
            self.produced = end

    def work(self, until_ns: int) -> None:
        """Run jobs, and advance the clock to `until_ns`."""
        dispatcher, targets = self.dispatcher, self._trace.targets
        while True:
            dispatcher.tick(self.now_ns)
            self._watch_list.tick(self.now_ns)
            self._commit()
            if (job := dispatcher.job or dispatcher.next_job(self.now_ns)) is None:
                break
            done_ns = job.started_ns + math.ceil(len(job.batch) / self._rate * SECOND_NS)
            if done_ns > until_ns:
                break
            self.now_ns, frames = done_ns, job.batch.frames
            own = [targets[seq % len(targets)] for seq in frames["seq"].tolist()]
            message_frames = np.repeat(np.arange(len(own)), list(map(len, own)))
            heard = [target for each in own for target in each]
            dispatcher.finish_job(message_frames, np.array(heard, np.uint32), done_ns)
            self.heard[job.kind].update(heard)
            if job.kind is JobKind.LIVE:
                notices = (self._trace.notices.get(n, ()) for n in frames["seq"] % len(targets))
                self._watch_list.apply_notices(
                    [n for each in notices for n in each], heard, done_ns
                )
                waited_ns = done_ns - int(frames["captured_ns"].min())
                self.longest_wait_ns = max(self.longest_wait_ns, waited_ns)
        self.now_ns = until_ns

    def _commit(self) -> None:
        """Write and read the spill's segments, as a real node does at each checkpoint."""
        spill = self.dispatcher.spill
        if spill.worth_sealing or self.now_ns - self._committed_ns >= CHECKPOINT_NS:
            self._committed_ns = self.now_ns
            self.dispatcher.expire_spill(self.now_ns)
            self.dispatcher.ledger.cut_gaps()
            self._disk |= {segment.number: batch for segment, batch in spill.seal(self.now_ns)}
        if wanted := spill.segment_to_load():
            spill.load(wanted.number, self._disk.pop(wanted.number))


def _blocks(steps: Sequence[tuple[float, float]], longest_s: float) -> Iterator[tuple[int, float]]:
    """Yield the time at which each block ends, and the seconds of recording played by then."""
    start_s = played_s = 0.0
    for seconds, load in steps:
        for at_s in np.linspace(0, seconds, math.ceil(seconds / longest_s) + 1)[1:].tolist():
            yield round((start_s + at_s) * SECOND_NS), (played_s + at_s * load) * (1 - 1e-12)
        start_s, played_s = start_s + seconds, played_s + seconds * load


def simulate_policy(
    plan: Plan, trace: Trace, policy: Policy, frames_per_s: float,
    steps: Sequence[tuple[float, float]], values: Array | None = None,
) -> Outcome:  # fmt: skip
    """Play a trace to a decoder that tries `frames_per_s`, and return the outcome.

    Each step is a duration in seconds and a load, as a multiple of real time. `values`, if given,
    holds a number for each frame, by which the frames are ranked.
    """
    node = _SimulatedNode(plan, trace, policy, frames_per_s, values)
    for at_ns, played_s in _blocks(steps, plan.settings.decoder.block_s or BLOCK_S):
        node.work(at_ns)
        node.arrive(trace.count_by(played_s))
    ended_ns, dispatcher = node.now_ns, node.dispatcher
    while pending := dispatcher.in_memory + dispatcher.spill.frames:
        step_s = max(BLOCK_S, pending / frames_per_s * DRAIN_STEP_SHARE)
        node.work(node.now_ns + round(step_s * SECOND_NS))
    offered = Counter(t for n in range(node.produced) for t in trace.targets[n % len(trace.frames)])
    live, late = node.heard.values()
    return Outcome(
        offered=offered.total(),
        on_time=live.total(),
        late=late.total(),
        by_target={trace.names[t]: (n, live[t] + late[t]) for t, n in offered.most_common()},
        longest_wait_s=node.longest_wait_ns / SECOND_NS,
        drained_s=(node.now_ns - ended_ns) / SECOND_NS,
        summary=dispatcher.totals().summary(),
    )
