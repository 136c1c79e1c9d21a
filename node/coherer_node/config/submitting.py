"""Check the settings for submitting messages to a public database."""

import os
import stat

from coherer_core.errors import InputError
from coherer_dsp.recordings.recording import STANDARD_INPUT
from coherer_node.config.settings import Settings
from coherer_node.protocols.registry import PROTOCOLS


def check_submit(settings: Settings) -> None:
    """Refuse a stream that is to submit its messages, and cannot."""
    protocol, submit = PROTOCOLS[settings.input.protocol], settings.submit
    if submit.url is None:
        return
    if not protocol.submitter:
        others = " or ".join(name for name, other in PROTOCOLS.items() if other.submitter)
        raise InputError(
            f"{protocol.title} cannot be submitted; --submit is for --protocol {others}"
        )
    if submit.callsign is None:
        raise InputError("--submit needs the station's name; give --callsign")
    if settings.decoder.receiver in (None, (0, 0)):
        raise InputError("--submit needs the station's place; give its --lat and --lon")
    if settings.input.path == STANDARD_INPUT and stat.S_ISREG(os.fstat(0).st_mode):
        raise InputError("--submit needs a file's start time; give the file's name to --input")
    if settings.link.address:
        raise InputError(
            "--submit needs both stages on one machine, to know when the samples were received; "
            "leave out `submit` or `link`"
        )
