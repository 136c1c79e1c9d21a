"""Mode S and ADS-B."""

from typing import Annotated

import msgspec

from coherer_node.protocols.declaration import Format, Numbers, Protocol
from coherer_queues.sections import Section, about


class Settings(Section, frozen=True):
    mode_ac: Annotated[bool, about("Decode Mode A/C replies too.")] = False


class SceneFlags(Section, frozen=True):
    aircraft: Annotated[int, about("How many are in range.", ge=0, le=2000)] = 100
    mode_ac_per_s: Annotated[float, about("Mode A/C replies a second.", ge=0, le=1e5)] = (
        msgspec.field(name="mode_ac", default=1000)
    )
    fault: Annotated[str, about("A fault of real radios to add, such as echo.")] = ""


PROTOCOL = Protocol(
    title="Mode S",
    frequency_hz=1090e6,
    bandwidth_hz=1.5e6,
    usual_rate_hz=2.4e6,
    rates_hz=(2e6, 20e6),
    demodulator="coherer_dsp.modes.demodulator:Demodulator",
    decoder="coherer_decoder.modes.decoder:Decoder",
    parser="coherer_decoder.modes.fields:FieldParser",
    targets=Numbers("(~|0[xX])?[0-9a-fA-F]{6}", 16, "06x", "4840d6", marked=1 << 24),
    formats={
        "beast": Format("coherer_decoder.modes.beast:beast", False, 30005, b"\x1a1" + bytes(9)),
        "avr": Format("coherer_decoder.modes.text_formats:avr", False, 30002, b"*0000;\n"),
        "sbs": Format("coherer_decoder.modes.text_formats:sbs", True, 30003, b"\r\n"),
    },
    settings=Settings,
    scene="coherer_bench.sim.modes.scene:BUSY",
    scene_flags=SceneFlags,
    scoring="coherer_bench.sim.modes.scoring",
    map="coherer_decoder.modes.aircraft:AircraftMap",
    mlat_ports=(30004, 30104),
)
