"""The declaration of Mode S, which includes ADS-B."""

from dataclasses import replace
from typing import Annotated

import msgspec

from coherer_core.sections import Section, about
from coherer_node.protocols.declaration import (
    Callsigns,
    Format,
    Map,
    MapInput,
    MergerInput,
    Numbers,
    Protocol,
)

TEXT = "coherer_node.modes.text_formats"
TEXT_HEARTBEAT = b"*0000;\n"  # an empty Mode A/C reply
BEAST_BYTE = rb"(?:[^\x1a]|\x1a\x1a)"  # Beast doubles the byte 0x1a inside a message.
PING = rb"\x1aP%b{3}" % BEAST_BYTE  # readsb's ping, or the answer to a ping
BEAST = Format(
    "coherer_node.modes.beast:beast",
    heartbeat=b"\x1a1" + bytes(9),
    ending=rb"(?:%b)?\x1a[123]%b+" % (PING, BEAST_BYTE),
    binary=True,
    description="The Beast binary format, with each message's clock and level.",
)
REDUCED = replace(
    BEAST,
    reducer="coherer_node.modes.reduction:Reducer",
    description="Beast with repeated values left out, at readsb's rates, for an aggregator.",
)
MODE_AC_BYTES = 2
MAP = Map(
    tracker="coherer_node.modes.aircraft:AircraftMap",
    targets="aircraft",
    other_files=("outline.json", "receiver.json"),
    read_by="tar1090 and graphs1090",
    state_file="outline",
    min_counted_bytes=MODE_AC_BYTES + 1,  # Mode A/C replies have a count of their own.
    input=MapInput(
        name="mlat",
        content="multilateration results",
        reader="coherer_node.modes.mlat_input:MlatReader",
        usual_ports=(30004, 30104),
    ),
)


class Settings(Section, frozen=True):
    """The table `[modes]` of the settings file."""

    mode_ac: Annotated[bool, about("Decode Mode A/C replies too.")] = False


class SceneFlags(Section, frozen=True):
    """The flags of `coherer synth` for Mode S."""

    aircraft: Annotated[int, about("The number of aircraft in range.", ge=0, le=2000)] = 100
    mode_ac_per_s: Annotated[
        float, about("The number of Mode A/C replies a second.", ge=0, le=1e5)
    ] = msgspec.field(name="mode_ac", default=1000)
    fault: Annotated[str, about("Add this fault of real radios, such as echo.", title="NAME")] = ""


PROTOCOL = Protocol(
    title="Mode S",
    frequency_hz=1090e6,
    bandwidth_hz=1.5e6,
    usual_rate_hz=2.4e6,
    rates_hz=(2e6, 125e6),
    max_frame_rate_hz=20e6,
    demodulator="coherer_dsp.modes.demodulator:Demodulator",
    decoder="coherer_decoder.modes.decoder:Decoder",
    parser="coherer_decoder.modes.fields:FieldParser",
    columns="coherer_decoder.modes.fields:KINDS",
    resumable=True,
    least_job_frames=500,
    targets=Numbers("(~|0[xX])?[0-9a-fA-F]{6}", 16, "06x", "4840d6", marked=1 << 24),
    notices="coherer_decoder.modes.notices:notices",
    # A callsign must have a letter, so that an MMSI is never taken for a flight.
    callsigns=Callsigns("(?=.*[A-Z])[A-Z0-9]{2,8}", "KLM123"),
    formats={
        "beast": replace(BEAST, usual_port=30005, aliases=("beast_out",)),
        "avr": Format(
            f"{TEXT}:avr",
            False,
            30002,
            TEXT_HEARTBEAT,
            description="Lines of `@`, 12 hex digits of the clock, the message in hex and `;`.",
        ),
        "sbs": Format(
            f"{TEXT}:sbs",
            False,
            30003,
            b"\r\n",
            skips=True,
            annotated=True,
            aliases=("sbs_out",),
            description="BaseStation's lines, with times in UTC. Mode A/C replies, some kinds of "
            "squitter and addresses that are not ICAO's have no line.",
        ),
        "raw": Format(
            f"{TEXT}:raw",
            heartbeat=TEXT_HEARTBEAT,
            aliases=("raw_out",),
            description="Lines of `*`, the message in hex and `;`, as dump1090 writes them.",
        ),
        "beast-reduce": replace(REDUCED, aliases=("beast_reduce_out",)),
        "beast-reduce-plus": replace(
            REDUCED,
            aliases=("beast_reduce_plus_out",),
            dialogue="coherer_node.modes.aggregator:Dialogue",
            description="The same, but an outgoing connection starts with the station's UUID.",
        ),
    },
    settings=Settings,
    scene="coherer_bench.modes.scene:BUSY",
    scene_flags=SceneFlags,
    scoring="coherer_bench.modes.scoring",
    map=MAP,
    page="coherer_node.modes",
    merger="coherer_node.modes.merging:Merger",
    merger_input=MergerInput(name="beast-in", format_title="Beast"),
    # Consumers send heartbeats, a Beast receiver's settings, and readsb's requests and pings.
    routine=rb"\x1a1\x00{9}|\x1a[1W].|%b|\*0000;|\s" % PING,
    predecessors="coherer_node.modes.importing.stations:predecessors",
    is_default=True,
)
