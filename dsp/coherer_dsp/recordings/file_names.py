"""Parse the format, rate, frequency and start time that recorders put in a file's name.

gqrx_20260102_030405_1090000000_2400000_fc.raw    GQRX
SDRSharp_20260102_030405Z_1090000000Hz_IQ.wav     SDR#, and in kHz HDSDR and SDRuno
baseband_1090000000Hz_03-04-05_02-01-2026.wav     SDR++, in local time
g001_1090M_2400k.cu8                              rtl_433: M is a frequency, and k a rate
satnogs_1234567_2026-01-02T03-04-05.ogg           SatNOGS
"""

import contextlib
import re
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import FORMATS, unix_ns

GQRX = re.compile(r"_(\d{1,12})_(\d{1,9})_fc\.raw$")
QUANTITY = re.compile(
    r"(?<![a-z0-9.])(\d{1,12}(?:\.\d{1,9})?)([kmg]?)(hz|sps|)(?![a-z0-9])", re.ASCII
)
SI_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
UTC_TIME = re.compile(r"(?<=^gqrx_)\d{8}_\d{6}|\d{8}_\d{6}(?=z)")
SATNOGS_TIME = re.compile(r"^satnogs_\d+_(\d{4}-\d\d-\d\dt\d\d-\d\d-\d\d)")
LOCAL_TIME = re.compile(r"\d\d-\d\d-\d\d_\d\d-\d\d-\d{4}")


class FileNameInfo(NamedTuple):
    """What a recording's name states. A `start_ns` of 0 means that it states no time."""

    sample_format: SampleFormat | None
    rate_hz: float | None
    centre_hz: float | None
    start_ns: int


def _start_ns(name: str) -> int:
    """Return the start time in a lower-case file name, or 0 if there is none."""
    with contextlib.suppress(ValueError):  # digits that only look like a time
        if found := UTC_TIME.search(name):
            return unix_ns(datetime.strptime(found[0], "%Y%m%d_%H%M%S"))
        if found := SATNOGS_TIME.search(name):
            return unix_ns(datetime.strptime(found[1], "%Y-%m-%dt%H-%M-%S"))
        if found := LOCAL_TIME.search(name):
            return unix_ns(datetime.strptime(found[0], "%H-%M-%S_%d-%m-%Y").astimezone())
    return 0


def parse_file_name(path: Path) -> FileNameInfo:
    name = path.name.lower()
    if gqrx := GQRX.search(name):
        return FileNameInfo(SampleFormat.CF32, float(gqrx[2]), float(gqrx[1]), _start_ns(name))
    values = {}
    for number, prefix, unit in QUANTITY.findall(path.stem.lower()):
        values[unit or {"k": "sps", "m": "hz"}.get(prefix)] = float(number) * SI_PREFIXES[prefix]
    ending = "cf32" if name.endswith("_fc.raw") else path.suffix.lower()[1:]
    return FileNameInfo(FORMATS.get(ending), values.get("sps"), values.get("hz"), _start_ns(name))
