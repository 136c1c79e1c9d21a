"""The satellites' packets over the simulated stations, and those that each station can decode."""

import bisect
import math
import random
from typing import NamedTuple

import numpy as np

from coherer_core.buckets import SECOND_NS, Span
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ASSIGNED, new_frames
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.targets import target_key
from coherer_decoder.satellite.decoder import MESSAGE
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_node.pipeline.worker import JobResult
from tests.harness.fleet_sim.node import Node

SIGNAL = Signal("satellite", SampleFormat.CF32, RATE_HZ)
PACKET_S = 0.1


class Satellite(NamedTuple):
    name: str
    norad: str
    frequency_hz: float
    interval_s: float  # between bursts
    packets: int  # in a burst
    chances: tuple[float, float]  # the range of a burst's chance, as a station judges it
    repeats: bool = False  # whether all its packets have the same bytes


SATELLITES = (
    Satellite("STRONG", "90001", 436.40e6, 0.7, 1, (0.9, 0.97)),
    Satellite("WEAK", "90002", 436.45e6, 0.5, 1, (0.2, 0.49)),
    Satellite("BULK", "90003", 436.55e6, 2.0, 8, (0.8, 0.97)),
    Satellite("BEACON", "90004", 436.60e6, 3.0, 1, (0.6, 0.9), repeats=True),
)


class Packet(NamedTuple):
    satellite: Satellite
    at_ns: int  # the true time
    data: bytes


class Burst(NamedTuple):
    """A burst as one station's radio gets it."""

    at_ns: int
    packets: list[Packet]
    chance: float
    decodes: bool


def transmissions(span: Span, chance: random.Random) -> list[list[Packet]]:
    """Return the packets of each burst of a pass of every satellite, in time order."""
    bursts = []
    for satellite in SATELLITES:
        first_ns = span.from_ns + chance.randrange(SECOND_NS)
        for at_ns in range(first_ns, span.to_ns - SECOND_NS, round(satellite.interval_s * 1e9)):
            bursts.append(
                [
                    Packet(
                        satellite, at_ns + round(n * PACKET_S * SECOND_NS),
                        b"beacon" if satellite.repeats else chance.randbytes(12),
                    )
                    for n in range(satellite.packets)
                ]
            )  # fmt: skip
    return sorted(bursts, key=lambda packets: packets[0].at_ns)


class Sky:
    """The traffic in range of one station, which has its own names for the satellites."""

    step_ns, longest_opening_steps = SECOND_NS // 4, 0

    def __init__(
        self, sent: list[list[Packet]], names: dict[Satellite, str], chance: random.Random
    ) -> None:
        self.names, self.heard, self._bursts = names, set[Packet](), list[Burst]()
        for packets in sent:
            odds = chance.uniform(*packets[0].satellite.chances)
            self._bursts.append(Burst(packets[0].at_ns, packets, odds, chance.random() < odds))

    def _numbers(self, span: Span) -> range:
        return range(*(bisect.bisect_left(self._bursts, at, key=lambda b: b.at_ns) for at in span))

    def decodable(self, span: Span) -> list[Packet]:
        """Return the packets that an unloaded station decodes, of the bursts in a true span."""
        bursts = (self._bursts[number] for number in self._numbers(span))
        return [packet for burst in bursts if burst.decodes for packet in burst.packets]

    def capture(self, node: Node, span: Span, first_seq: int) -> Batch:
        """Make a frame of each burst. The top half of its `sample` is the burst's number."""
        numbers = self._numbers(Span(*(at_ns - node.clock_error_ns for at_ns in span)))
        frames, span_at = new_frames(len(numbers)), 0
        for frame, number in zip(frames, numbers, strict=True):
            at_ns, packets, odds, _ = self._bursts[number]
            satellite, count = packets[0].satellite, round(len(packets) * PACKET_S * RATE_HZ)
            frame["sample"], frame["captured_ns"] = number << 32, at_ns + node.clock_error_ns
            frame["chance"], frame["snr_db"] = odds, 5 + math.log(odds / (1 - odds))
            frame["target"], frame["flags"] = target_key(self.names[satellite]), ASSIGNED
            frame["channel"] = SATELLITES.index(satellite)
            frame["span_at"], frame["span_count"] = span_at, count
            span_at += count
        frames["seq"] = first_seq + np.arange(len(frames))
        samples = np.zeros(span_at, np.complex64).view(np.uint8)
        return Batch(SIGNAL, frames, np.zeros(0, np.int8), samples, tuple(self.names.values()))

    def decode(self, batch: Batch) -> JobResult:
        found = [
            (index, frame, packet, packet.at_ns - burst.at_ns)
            for index, frame in enumerate(batch.frames)
            if (burst := self._bursts[int(frame["sample"]) >> 32]).decodes
            for packet in burst.packets
        ]
        messages = np.zeros(len(found), MESSAGE)
        for message, (index, frame, packet, after_ns) in zip(messages, found, strict=True):
            message["frame"], message["captured_ns"] = index, frame["captured_ns"] + after_ns
            message["target"], message["snr_db"] = frame["target"], frame["snr_db"]
            message["name"] = self.names[packet.satellite]
            message["frequency_hz"] = packet.satellite.frequency_hz
            message["payload"], message["length"] = packet.data, len(packet.data)
            self.heard.add(packet)
        return JobResult(messages, None, [], cpu_s=0.0)
