"""Batches from the link and the spill, followed through the queue, the kernels and the outputs."""

import contextlib
import dataclasses
import io
import json
import zlib

import msgspec
import numpy as np
import pytest

from coherer_bench.sim.scenes import busy_scene
from coherer_core import wire
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Policy
from coherer_core.uplink.status import Radio, Status
from coherer_dsp.framer import Framer
from coherer_dsp.recordings.recording import Recording
from coherer_dsp.sources import OfflineSource
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Input, Settings
from coherer_node.outputs.formats import Formatter
from coherer_node.protocols.registry import PROTOCOLS
from coherer_queues.queue import spill
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules
from tests.fuzz.mutation import chances, damage_bytes, damage_json, damage_records
from tests.support.frames import header_of


@pytest.fixture(scope="module", params=[name for name in PROTOCOLS if PROTOCOLS[name].scene])
def real(request):
    """A plan, and a dozen of its frames."""
    rate_hz = PROTOCOLS[request.param].usual_rate_hz
    recording = Recording("", SampleFormat.CU8, rate_hz)
    plan = make_plan(Settings(input=Input(protocol=request.param)), recording)
    for samples in (200_000 << n for n in range(8)):
        scene = busy_scene(request.param, seconds=samples / rate_hz)
        air = quantise(np.concatenate([part for part, _ in scene.render()]), SampleFormat.CU8)
        demodulator, source = plan.part("demodulator")(plan.signal, "max"), io.BytesIO(air)
        for framed in Framer(
            OfflineSource(source, rate_hz, 0), demodulator, plan.signal, samples, 12
        ):
            if len(framed.batch) == 12:
                return plan, framed.batch
    pytest.fail("its scene gives too few frames")


def damaged(header, batch, chance):
    kind = chance.randrange(3)
    if kind == 0:
        return damage_bytes(wire.encode(header, batch), chance, chance.choice((24, 1500, None)))
    if kind == 1:
        frames = damage_records(batch.frames, chance)
        return wire.encode(header, dataclasses.replace(batch, frames=frames))
    text = json.dumps(damage_json(json.loads(msgspec.json.encode(header)), chance))
    return wire.encode(msgspec.Raw(text), batch)


def can_be_stored(value, kind):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind) is not None


def serve(plan, dispatcher, decoders):
    """Decode and write out all that is queued. Returns how many messages that gave."""
    count = 0
    while job := dispatcher.next_job(0):
        signal = job.batch.signal
        if signal not in decoders:
            decoders[signal] = plan.part("decoder")(signal, "max", None, 1)
        messages, _ = decoders[signal].decode(job.batch)
        for name in ("jsonl", *plan.protocol.formats):
            Formatter(plan).messages(name, messages)
        dispatcher.finish_job(messages["frame"], messages["target"], 10**6)
        count += len(messages)
    return count


def share_of(count, plan):
    """One slow frame costs what hundreds of others do."""
    return count // 4 if plan.protocol.slow_frames else count


def test_a_damaged_batch_is_refused_or_leaves_a_ledger_that_can_be_stored(real):
    (plan, batch), decoders, refused, messages = real, {}, 0, 0
    held = Gap(count=3, from_ns=0, to_ns=1, policy="throttle", frame_class="other", by_snr=[3])
    blind = Gap(kind="blind", count=9, from_ns=0, to_ns=1, policy="overrun", blind_seconds=1)
    header = header_of(batch, produced=15, gaps=[held, blind], radio=Radio(-30, 0.1))
    for chance in chances(share_of(300, plan)):
        rules = QueueRules(policy=chance.choice(list(Policy)), max_frames=8)
        dispatcher = Dispatcher(rules, Classes())
        dispatcher.receive(msgspec.structs.replace(header, dsp_id="earlier"), batch, 0)
        dispatcher.shut_down(0)
        try:
            found = wire.decode(damaged(header, batch, chance))
            if plan.protocol.can_decode(found[0].signal):
                dispatcher.receive(*found, 0)
        except wire.BadBatchError:
            refused += 1
        messages += serve(plan, dispatcher, decoders)
        for segment, frames in dispatcher.spill.seal(0):
            assert can_be_stored(segment, spill.Segment)
            spill.from_bytes(segment, spill.to_bytes(segment, frames))
        assert dispatcher.totals().balances
        assert can_be_stored(dispatcher.status(0, 0), Status)
        assert can_be_stored(dispatcher.ledger.cut_gaps(), list[Gap])
    assert min(refused, messages) > share_of(20, plan)


def test_a_damaged_segment_is_refused_or_decoded_even_if_its_checksum_fits(real):
    (plan, batch), decoders, messages = real, {}, 0
    for chance in chances(share_of(150, plan)):
        dispatcher = Dispatcher(QueueRules(), Classes())
        dispatcher.spill.offer(batch, "run", 0)
        ((segment, frames),) = dispatcher.spill.seal(0)
        data = damaged(header_of(frames), frames, chance)
        with pytest.raises(wire.BadBatchError):
            spill.from_bytes(segment, data + b"\0\0\0\0"[: chance.randrange(4)])
        with contextlib.suppress(wire.BadBatchError):
            read = spill.from_bytes(segment, data + zlib.crc32(data).to_bytes(4, "little"))
            if plan.protocol.can_decode(read.signal):
                dispatcher.spill.load(segment.number, read)
                messages += serve(plan, dispatcher, decoders)
                assert dispatcher.spill.frames == 0
    assert messages > share_of(20, plan)


def any_signal(protocol, chance):
    low, high = protocol.rates_hz
    rates_hz = low, high, low - 1, high + 1, chance.uniform(low, high), 38_400, 38_401, 1e-9, 1e9
    own = protocol.load("demodulator").frame_signal(
        Signal("", SampleFormat.CU8, chance.uniform(low, high))
    )
    return Signal(
        chance.choice([*PROTOCOLS, *PROTOCOLS, ""]),
        chance.choice(list(SampleFormat)),
        own.rate_hz if chance.random() < 0.5 else chance.choice(rates_hz),
        chance.choice((0, 1e5, -1e308)),
        mirrored=chance.random() < 0.3,
        audio=chance.random() < 0.3,
    )


def test_frames_of_any_signal_are_refused_or_read_within_their_bounds(real):
    (plan, batch), taken = real, set()
    size = batch.signal.sample_format.sample_bytes
    for chance in chances(500):
        signal = any_signal(plan.protocol, chance)
        if plan.protocol.can_decode(signal):
            taken.add((signal.sample_format, signal.audio))
            raw = np.resize(batch.raw, len(batch.raw) // size * signal.sample_format.sample_bytes)
            frames = damage_records(batch.frames, chance) if chance.random() < 0.3 else batch.frames
            other = dataclasses.replace(batch, signal=signal, frames=frames, raw=raw)
            dispatcher = Dispatcher(QueueRules(), Classes())
            with contextlib.suppress(wire.BadBatchError):
                header = msgspec.structs.replace(header_of(batch), signal=signal)
                dispatcher.receive(*wire.decode(wire.encode(header, other)), 0)
            serve(plan, dispatcher, {})
            assert dispatcher.totals().balances
    protocol = plan.protocol
    assert taken == {
        (sample_format, audio)
        for sample_format in SampleFormat
        for audio in {False, protocol.audio_rates_hz is not None}
        if protocol.frame_format in (None, sample_format.name.lower())
    }
