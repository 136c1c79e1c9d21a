"""Simulate a Mode S recording, with its list of true messages, one second at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import InitVar, dataclass, field
from pathlib import Path

import numpy as np

from coherer_bench.modes.encoding import mode_ac_edges_us, mode_ac_reply, pulse_edges_us
from coherer_bench.modes.radio import TRIALS, Faults, Transmitter, receive
from coherer_bench.modes.sky import Aircraft, Sent, make_aircraft, traffic
from coherer_bench.sim.truth import write_scene
from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_node.protocols.truth import Truth

NOISE = 0.04  # the amplitude in 2.4 MHz, of a full scale of 1, as in an RTL-SDR near full gain
# This is longer than any burst. No burst starts so near the recording's end, and this much of each
# second's overflow is carried into the next.
EDGE_S = 130e-6
LEAD_S = 4e-6  # No burst starts this early in a second, since the filter spreads it backwards too.
FADING_DB = 1.2  # the standard deviation of one aircraft's level, from message to message
MODE_AC_SOURCES = 32
MAX_MODE_AC_SNR_DB = 24  # Most replies are much weaker than this.


@dataclass(frozen=True)
class Scene:
    """The parameters of a recording. SNR is a pulse's power over the noise's in 2.4 MHz."""

    seconds: float = 10.0
    aircraft: int = 100
    rate_hz: float = 2.4e6
    snr_db: tuple[float, float] = (4.0, 28.0)
    mode_ac_per_s: float = 1000.0
    seed: int = 1
    faults: Faults = field(default_factory=Faults)
    visitors: int = 0  # further aircraft, which send only in the middle third of the recording
    fault: InitVar[str] = ""  # the name of an entry of TRIALS, which then replaces `faults`

    def __post_init__(self, fault: str) -> None:
        if fault and fault not in TRIALS:
            raise InputError(f"there is no fault {fault!r}; give --fault {'|'.join(TRIALS)}")
        if fault:
            object.__setattr__(self, "faults", TRIALS[fault])

    def render(self) -> Iterator[tuple[Array, list[Truth]]]:
        """Yield each second's samples and Mode S messages."""
        return ((samples, truth) for samples, truth, _ in self.render_with_mode_ac())

    def render_with_mode_ac(self) -> Iterator[tuple[Array, list[Truth], list[Truth]]]:
        """Yield each second's samples, Mode S messages and Mode A/C replies."""
        random = np.random.default_rng(self.seed)
        fleet = make_aircraft(self.aircraft + self.visitors, self.snr_db, random)
        return self.render_traffic(fleet, traffic(fleet, random), random)

    def render_traffic(
        self, fleet: list[Aircraft], seconds: Iterable[list[Sent]], random: np.random.Generator
    ) -> Iterator[tuple[Array, list[Truth], list[Truth]]]:
        """Render each second's messages of a given fleet, whose visitors come last."""
        rate_hz = self.rate_hz
        senders = [
            Transmitter(rate_hz, self.faults, random) for _ in range(len(fleet) + MODE_AC_SOURCES)
        ]
        overlap = math.ceil(EDGE_S * rate_hz)
        carried = np.zeros(overlap, np.complex64)
        for second, sent in zip(range(math.ceil(self.seconds)), seconds, strict=False):
            first = round(second * rate_hz)
            count = round(min(second + 1, self.seconds) * rate_hz) - first
            air = np.concatenate([carried, np.zeros(count, np.complex64)])
            begin_s, end_s = second + LEAD_S, min(second + 1, self.seconds - EDGE_S)

            truth = []
            for start_s, sender, message in sent:
                present = sender < self.aircraft or 1 < 3 * start_s / self.seconds < 2
                if present and begin_s < start_s < end_s:
                    snr_db = fleet[sender].snr_db + random.normal(0, FADING_DB)
                    edges = pulse_edges_us(message)
                    senders[sender].send(
                        air, start_s - first / rate_hz, *edges, NOISE * 10 ** (snr_db / 20)
                    )
                    truth.append(Truth(start_s, message, snr_db))
            replies = []
            for _ in range(random.poisson(self.mode_ac_per_s * max(end_s - begin_s, 0))):
                reply = mode_ac_reply(random.integers(2, size=12))
                snr_db, start_s = (
                    MAX_MODE_AC_SNR_DB * random.beta(1, 2.2),
                    random.uniform(begin_s, end_s),
                )
                edges = mode_ac_edges_us(reply)
                senders[-1 - random.integers(MODE_AC_SOURCES)].send(
                    air, start_s - first / rate_hz, *edges, NOISE * 10 ** (snr_db / 20)
                )
                replies.append(Truth(start_s, reply, snr_db))

            noise = random.standard_normal(2 * count, np.float32).view(np.complex64)
            air, carried = (
                air[:count] + noise * (NOISE * math.sqrt(rate_hz / 2.4e6 / 2)),
                air[count:],
            )
            yield receive(air, first, rate_hz, NOISE, self.faults), truth, sorted(replies)

    def write(self, path: Path, sample_format: SampleFormat = SampleFormat.CU8) -> int:
        return write_scene(self.render(), path, sample_format)


BUSY = Scene(aircraft=150, mode_ac_per_s=1500)
