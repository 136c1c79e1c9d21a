"""The declaration of amateur satellites' telemetry."""

from typing import Annotated

import msgspec

from coherer_core.sections import Section, Text, about
from coherer_dsp.satellite.downlink import DEFAULT_CHANNEL_BYTES, RATE_HZ, Band
from coherer_dsp.satellite.framings import BUILT_IN
from coherer_node.protocols.declaration import Format, Protocol, Resolver

FRAMING_WORDS = ", ".join(["ax25", *(framing.word or framing.name for framing in BUILT_IN)])
FramingsFile = Annotated[
    Text | None, about("Also use the framings that this TOML file describes.", title="FILE")
]


class Settings(Section, frozen=True):
    """The table `[satellite]` of the settings file."""

    satellite: Annotated[
        tuple[Text, ...],
        about(
            "Receive the satellites in these SatYAML files, or folders of such files.",
            title="PATH",
            max_length=1000,
        ),
    ] = ()
    downlinks: Annotated[
        Text | None,
        about(
            "Receive the downlinks in this CSV file of names, frequencies and modes.", title="FILE"
        ),
    ] = None
    tle: Annotated[
        Text | None,
        about(
            "Predict passes and Doppler shifts from this file of TLEs or OMM, which a running "
            "node reads again when it changes. It needs --lat and --lon.",
            title="FILE",
        ),
    ] = None
    weight: Annotated[
        tuple[Text, ...],
        about(
            "NAME=WEIGHT multiplies the value of a satellite's frames. Under overload, the frames "
            "of least value are dropped first.",
            title="NAME=WEIGHT",
            max_length=1000,
        ),
    ] = ()
    found: Annotated[
        Text | None, about("Write the downlinks that are heard to this CSV file.", title="FILE")
    ] = msgspec.field(name="found_downlinks", default=None)
    mode: Annotated[
        tuple[Text, ...],
        about(
            "The downlink's mode, such as fsk9600-ax25, if no file lists the downlinks. "
            f"Its framing is one of {FRAMING_WORDS}, or one that you added. "
            "Unset: the node searches for the mode.",
            title="MODE",
            max_length=16,
        ),
    ] = ()
    framings: FramingsFile = None
    frequency_hz: (
        Annotated[
            float,
            about(
                "The downlink's frequency in Hz, such as 436.5M, if no file lists the downlinks "
                "and it is not the centre frequency.",
                gt=0,
                le=1e11,
            ),
        ]
        | None
    ) = msgspec.field(name="frequency", default=None)
    max_channel_bytes: Annotated[
        int,
        about(
            "The channels' samples take at most this many bytes of memory. "
            "Beyond that, the node sheds channels.",
            ge=10_000_000,
        ),
    ] = DEFAULT_CHANNEL_BYTES


class SceneFlags(Section, frozen=True):
    """The flags of `coherer synth` for satellites."""

    mode: Annotated[
        Text, about("The mode that the satellite sends, such as afsk1200-ax25.", title="MODE")
    ] = "fsk9600-ax25"
    framings: FramingsFile = None
    doppler_hz: Annotated[
        float, about("The largest Doppler shift that is left in the samples.", ge=0, le=12e3)
    ] = 0
    downlinks: Annotated[
        int,
        about(
            "The number of downlinks. Several make a band around 436.5 MHz, listed in OUT.csv.",
            ge=1,
            le=200,
        ),
    ] = 1


PROTOCOL = Protocol(
    title="satellite telemetry",
    frequency_hz=0,  # The resolver gives it.
    bandwidth_hz=8e3,
    usual_rate_hz=RATE_HZ,
    rates_hz=(8e3, 125e6),
    demodulator="coherer_dsp.satellite.demodulator:Demodulator",
    decoder="coherer_decoder.satellite.decoder:Decoder",
    parser="coherer_decoder.satellite.fields:FieldParser",
    columns="coherer_decoder.satellite.fields:KINDS",
    resumable=True,
    formats={
        "hex": Format(
            "coherer_node.satellite.formats:hex_lines", description="A line of hex for each packet."
        ),
        "kiss": Format(
            "coherer_node.satellite.formats:kiss",
            usual_port=8100,
            ending=rb"\xc0\x00[^\xc0]*\xc0",
            binary=True,
            description="A KISS data frame for each packet, after a frame of kind 9 with the Unix "
            "time in milliseconds, as gr-satellites' tools read it.",
        ),
    },
    settings=Settings,
    single_settings=("found",),
    resolver=Resolver(
        "coherer_node.satellite.downlinks:resolve",
        Band,
        for_decoder="coherer_node.satellite.downlinks:resolve_for_decoder",
        decoder_fields=("satellite", "framings"),
        watcher="coherer_node.satellite.elements.watching:watch",
    ),
    scene="coherer_bench.satellite.scene:BUSY",
    scene_flags=SceneFlags,
    scoring="coherer_bench.satellite.scoring",
    audio_rates_hz=(8e3, 384e3),
    frame_rate_hz=RATE_HZ,
    frame_format="cf32",
    # A pass does not repeat and telemetry is not urgent, so these defaults trade delay for loss.
    defaults={
        "decoder.block_s": 0.25,
        "queue.max_age_s": 120.0,
        "queue.max_bytes": 100_000_000,
        "node.drain_s": 10.0,
        "spill.max_bytes": 4_000_000_000,
        "spill.max_age_s": 6 * 3600.0,
        "outbox.raw": "drop-oldest",
    },
    follower="coherer_node.satellite.follower:Follower",
    submitter="coherer_node.satellite.sids:Forms",
    page="coherer_node.satellite",
    has_soft_bits=False,
    slow_frames=True,
    feeds_late=True,
    routine=rb"\xc0|[\x01-\x06][^\xc0]{0,8}",  # a KISS client's settings for a transmitter
)
