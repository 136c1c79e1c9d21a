"""A plan is all that the stages need to know, checked before either starts."""

import msgspec

from coherer_dsp.recordings import Recording, find_recording
from coherer_node.protocols import PROTOCOLS, Protocol
from coherer_node.settings import Settings
from coherer_queues.batch import Signal


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    settings: Settings
    recording: Recording
    signal: Signal
    replay: bool = False
    speed: float = 1.0
    loops: int = 1
    state: str | None = None
    metrics_port: int = 0

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.signal.protocol]


def make_plan(
    settings: Settings,
    source: str | Recording,
    *,
    replay: bool = False,
    speed: float = 1.0,
    loops: int = 1,
    state: str | None = None,
    metrics_port: int = 0,
) -> Plan:
    given, protocol = settings.input, PROTOCOLS[settings.input.protocol]
    for target in settings.decoder.watch:
        protocol.target(target)
    recording = (
        find_recording(source, given.format, given.rate_hz) if isinstance(source, str) else source
    )
    return Plan(
        settings=settings,
        recording=recording,
        signal=Signal(given.protocol, recording.sample_format, protocol.rate(recording.rate_hz)),
        replay=replay,
        speed=speed,
        loops=loops,
        state=settings.node.state or state,
        metrics_port=metrics_port,
    )
