"""The declaration of AIS, which is received on both of its channels at once."""

from typing import Annotated

from coherer_core.sections import Section, about
from coherer_node.protocols.declaration import Callsigns, Format, Map, Numbers, Protocol

# In a message's last NMEA sentence, the sentence's number equals the count of sentences.
LAST_SENTENCE = rb"![A-Z]{5},(\d+),\1,.*\n"


class SceneFlags(Section, frozen=True):
    """The flags of `coherer synth` for AIS."""

    ships: Annotated[int, about("The number of ships in range.", ge=0, le=2000)] = 100
    ppm: Annotated[float, about("The radio's frequency error in ppm.", ge=-100, le=100)] = 0


PROTOCOL = Protocol(
    title="AIS",
    frequency_hz=162e6,  # midway between the channels, which are 50 kHz apart
    bandwidth_hz=75e3,
    usual_rate_hz=288e3,
    rates_hz=(96e3, 125e6),
    demodulator="coherer_dsp.ais.demodulator:Demodulator",
    decoder="coherer_decoder.ais.decoder:Decoder",
    parser="coherer_decoder.ais.fields:FieldParser",
    columns="coherer_decoder.ais.fields:KINDS",
    resumable=True,
    least_job_frames=50,
    targets=Numbers("[0-9]{7,9}", 10, "09d", "244660123"),
    notices="coherer_decoder.ais.notices:notices",
    # No country's callsign prefix is two digits, so a mistyped MMSI is not taken for a callsign.
    callsigns=Callsigns("(?![0-9]{2})[A-Z0-9]{3,7}", "PD2345"),
    formats={
        "nmea": Format(
            "coherer_node.ais.formats:nmea",
            usual_port=10110,
            ending=LAST_SENTENCE,
            description="`!AIVDM` sentences of at most 82 characters, several for a long message.",
        ),
        "nmea-tagged": Format(
            "coherer_node.ais.formats:nmea_tagged",
            ending=LAST_SENTENCE,
            description="The same, each after a tag block with its capture time in Unix seconds.",
        ),
    },
    scene="coherer_bench.ais.scene:BUSY",
    scene_flags=SceneFlags,
    scoring="coherer_bench.ais.scoring",
    map=Map(
        tracker="coherer_node.ais.ships:ShipMap", targets="ships", other_files=("receiver.json",)
    ),
    page="coherer_node.ais",
    audio_rates_hz=(22_050, 384e3),
    frame_rate_hz=38_400,  # four samples for each bit
    frame_format="cf32",
)
