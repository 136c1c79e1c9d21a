"""Make a recording busier, by adding copies of its own traffic from new transmitters."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from coherer_bench.loadtest.reference import loop_samples
from coherer_bench.sim.copies import Copier, add_burst
from coherer_bench.sim.stations import protocol_module
from coherer_core.efforts import EFFORTS
from coherer_core.errors import InputError
from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_decoder.messages import CLOCK_HZ
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan, with_settings
from coherer_node.pipeline.direct import decode_directly

MAX_SAMPLES = 24_000_000  # They are all in memory, at 8 bytes each.
PART_SAMPLES = 1 << 20  # converted at a time
# A fraction of a copy takes that share of the targets if there are this many, else of the bursts.
MANY_TARGETS = 20
FULL_SCALE = 0.99  # An integer sample above this counts as clipped.


def _copier(plan: Plan) -> Copier:
    if plan.signal.audio:
        raise InputError(
            "--denser needs I and Q, since signals do not add up in a receiver's audio; "
            "give an IQ recording, or leave --denser out"
        )
    copier: Copier | None = protocol_module(plan.protocol.name, "copies")
    if copier is None:
        raise InputError(f"{plan.protocol.title} has no modulator for --denser; leave it out")
    return copier


def _traffic(plan: Plan, copier: Copier, raw: bytes, random: np.random.Generator) -> Array:
    """Return a message for each burst of the recording, with the burst's clock and level.

    A burst that gave no message borrows the bytes of a message at nearly its level. Without those,
    the copies would lack the weak bursts, which cost the decoder the most.
    """
    plan = with_settings(plan, "decoder", effort=EFFORTS[-1])
    if copier.LISTENING:
        plan = with_settings(plan, plan.protocol.name, **copier.LISTENING)
    heard, failed = [], []
    for batch, messages, _ in decode_directly(plan, io.BytesIO(raw)):
        heard.append(messages)
        failed.append(np.delete(batch.frames, messages["frame"]))
    if not any(map(len, heard)):
        return np.zeros(0, [("target", "u4")])
    messages, frames = np.concatenate(heard), np.concatenate(failed)
    if "amplitude" in (messages.dtype.names or ()):  # Pulses are sent above their RMS level.
        messages["level"] = messages["amplitude"]
    frames = frames[random.random(len(frames)) < frames["chance"]]
    messages, parts = messages[np.argsort(messages["level"])], [messages]
    for channel in np.unique(messages["channel"]):
        lenders, own = messages[messages["channel"] == channel], frames["channel"] == channel
        nearest = np.searchsorted(lenders["level"], frames["level"][own])
        borrowed = lenders.take(nearest, mode="clip")
        borrowed["level"] = frames["level"][own]
        borrowed["clock"] = frames["sample"][own] * (CLOCK_HZ / plan.frame_signal.rate_hz)
        parts.append(borrowed)
    return np.concatenate(parts)


def _senders(traffic: Array, times: float, random: np.random.Generator) -> Iterator[Array]:
    """Yield the messages of each new transmitter, which are those of one target."""
    targets = np.unique(traffic["target"])
    for copy in range(1, math.ceil(times)):
        share, by_target = min(times - copy, 1), len(targets) >= MANY_TARGETS
        count = round(share * len(targets)) if by_target else len(targets)
        for target in random.permutation(targets)[:count]:
            own = traffic[traffic["target"] == target]
            if len(own := own if by_target else own[random.random(len(own)) < share]):
                yield own


def _parts(samples: Array) -> list[Array]:
    return np.array_split(samples, math.ceil(len(samples) / PART_SAMPLES))


def _clipped_values(air: Array) -> Array:
    """Return the sizes of the values of I and Q that an integer format cannot hold."""
    sizes = (np.abs(part.view(np.float32)) for part in _parts(air))
    return np.concatenate([each[each > FULL_SCALE] for each in sizes])


def make_denser(plan: Plan, times: float, path: Path) -> Plan:
    """Write the recording's start to `path` with `times` its traffic, and return a plan for it.

    The gain is lowered if more samples would clip than did before, as an operator would lower it.
    """
    copier, signal, random = _copier(plan), plan.signal, np.random.default_rng(0)
    sample_format, size = signal.sample_format, signal.sample_format.sample_bytes
    with plan.recording.open() as recorded:
        raw = io.BufferedReader(recorded).read(min(loop_samples(plan), MAX_SAMPLES) * size)
    if len(traffic := _traffic(plan, copier, raw, random)) == 0:
        return plan
    stored = np.frombuffer(raw, np.uint8).reshape(-1, size)
    air = np.empty(len(stored), np.complex64)
    for part, source in zip(_parts(air), _parts(stored), strict=True):
        part[:] = complex_samples(source.ravel(), sample_format)
    clipped, slot_s = len(_clipped_values(air)), copier.SLOT_S or 1 / signal.rate_hz
    slots = max(int(len(air) / signal.rate_hz / slot_s), 1)
    for messages in _senders(traffic, times, random):
        starts_s = (messages["clock"] / CLOCK_HZ + random.integers(slots) * slot_s) % (
            slots * slot_s
        )
        for burst in copier.bursts(messages, starts_s, plan, random):
            add_burst(air, burst, plan)
    if sample_format is not SampleFormat.CF32 and len(over := _clipped_values(air)) > clipped:
        air *= FULL_SCALE / np.sort(over)[-clipped - 1]
    try:
        with path.open("wb") as file:
            for part in _parts(air):
                file.write(quantise(part, sample_format).data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give another --out") from None
    start_ns = plan.recording.start_ns
    denser = Recording(str(path), sample_format, signal.rate_hz, start_ns=start_ns, size=len(raw))
    return msgspec.structs.replace(plan, recording=denser)
