"""Play frames through the real dispatcher and decoder on a made-up clock, and score the tracks."""

import contextlib
from collections import Counter

import numpy as np

from coherer_core.frames.batch import join
from coherer_core.records.reasons import Policy
from coherer_node.api.sources import open_source, plan_source
from coherer_node.pipeline.offline import frames_of
from coherer_node.protocols.registry import PROTOCOLS
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.rules import Classes, QueueRules
from tests.support.frames import header_of

SECOND = 10**9
STEP_NS = SECOND // 20


def frames_in(path, **options):
    """A recording's frames, from the real DSP stage."""
    plan, _ = plan_source(path, options)
    with contextlib.closing(open_source(plan, None)) as stream:
        found = frames_of(plan, stream, plan.recording.segments)
        return as_one([each.batch.select(slice(None)) for each in found if len(each.batch)])


def as_one(batches):
    """One batch, whose frames are numbered and are timed from the recording's start."""
    count = 0
    for batch in batches:
        batch.frames["seq"] = count + np.arange(len(batch))
        count += len(batch)
    whole = join(batches)
    seconds = np.maximum.accumulate(whole.frames["sample"]) / whole.signal.rate_hz
    whole.frames["captured_ns"] = SECOND * (1 + seconds)
    return whole


def play(whole, effort, policy=None, share=1.0, classes=None):
    """The messages of a decoder that tries a `share` of the frames. With no policy it tries all."""
    decoder = PROTOCOLS[whole.signal.protocol].load("decoder")(whole.signal, effort)
    due_ns, found = whole.frames["captured_ns"], []
    rate = share * len(whole) * SECOND / (due_ns[-1] - due_ns[0])
    rules = QueueRules(policy=Policy(policy or "snr"), max_frames=100_000)
    dispatcher = Dispatcher(rules, classes or Classes(), max_frames_per_s=rate)
    for now_ns in range(SECOND, due_ns[-1] + SECOND, STEP_NS):
        batch = whole.select(slice(*np.searchsorted(due_ns, (now_ns - STEP_NS, now_ns))))
        if policy is None:
            found.append(decoder.decode(batch).messages)
            continue
        if len(batch):
            dispatcher.receive(header_of(batch), batch, now_ns)
        dispatcher.tick(now_ns)
        while job := dispatcher.next_job(now_ns):
            messages, _ = decoder.decode(job.batch)
            dispatcher.finish_job(messages["frame"], messages["target"], now_ns)
            found += [messages] * (job.kind is JobKind.LIVE)
    return np.concatenate(found)


def stretches(protocol, messages, stretch_s):
    """How many positions each target has in each stretch, as the real parser gives them."""
    seen = PROTOCOLS[protocol].load("parser")().observations(messages)
    return Counter(
        (each.target, (each.captured_ns - SECOND) // (stretch_s * SECOND))
        for each in seen
        if each.position
    )


def score(protocol, unloaded, kept, stretch_s):
    """The share of the stretches that kept a position, and the number of targets that kept none."""
    had, have = (stretches(protocol, each, stretch_s).keys() for each in (unloaded, kept))
    return len(had & have) / len(had), len({t for t, _ in had} - {t for t, _ in have})
