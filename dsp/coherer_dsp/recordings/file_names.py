"""Parse the format, rate, frequency and start time that recorders put in a file's name.

gqrx_20260102_030405_1090000000_2400000_fc.raw                  GQRX
sigdigger_20260102_030405Z_2400000_1090000000_float32_iq.raw    SigDigger
SDRSharp_20260102_030405Z_1090000000Hz_IQ.wav                   SDR#, and in kHz HDSDR and SDRuno
SDRconnect_IQ_20260102_030405_1090000000HZ.wav                  SDRconnect, in local time
baseband_1090000000Hz_03-04-05_02-01-2026.wav                   SDR++, in local time
02-Jan-2026 030405.678 1090.000MHz.wav                          SDR Console, in local time
2026-01-02_03-04-05-678_2400000SPS_1090000000Hz.cs16            SatDump
rec_2026-01-02T03_04_05_678.wav                                 SDRangel
label_2026-01-02_03-04-05.wav                                   CubicSDR, in local time
HackRF-20260102_030405-1_090GHz-2_400MSps-2MHz.complex16s       URH, in local time
g001_1090M_2400k.cu8                                            rtl_433: M is a centre, k a rate
satnogs_1234567_2026-01-02T03-04-05.ogg                         SatNOGS
"""

import contextlib
import re
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import unix_ns

# For each NumPy type of I and Q, the format in which it is read, and the endings of its raw files.
RAW_TYPES = {
    "u1": (SampleFormat.CU8, ".cu8 .u8 .uc8 .complex16u"),
    "i1": (SampleFormat.CS8, ".cs8 .s8 .sc8 .c8 .ci8 .complex16s"),
    "<i2": (SampleFormat.CS16, ".cs16 .s16 .sc16 .c16 .ci16 .complex32s"),
    "<u2": (SampleFormat.CS16, ".cu16 .complex32u"),
    "<i4": (SampleFormat.CF32, ".cs32 .sc32 .ci32"),
    "<f4": (SampleFormat.CF32, ".cf32 .f32 .fc32 .cfile .complex"),
    "<f8": (SampleFormat.CF32, ".cf64 .fc64"),
}
RAW_ENDINGS = {end: dtype for dtype, (_, endings) in RAW_TYPES.items() for end in endings.split()}
FLOAT_NAME = re.compile(r"(_fc|_float32_iq)\.raw$")
DEMODULATED_NAME = re.compile(r"[._-](am|fm|logic)\.(u8|s16|f32)$")  # rtl_433's, with one channel

NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
PLACED_NUMBERS = (
    re.compile(r"_(?P<hz>\d{1,12})_(?P<sps>\d{1,9})_fc\."),
    re.compile(r"_(?P<sps>\d{1,9})_(?P<hz>\d{1,12})_float32_iq\."),
    re.compile(r"gqrx_\d{8}_\d{6}_(?P<hz>\d{1,12})\."),
)
QUANTITY = re.compile(rf"(?<![a-z0-9.])({NUMBER})([kmg]?)(hz|sps|)(?![a-z0-9])", re.ASCII)
# URH writes "_" for the decimal point, and puts the bandwidth after the rate.
URH = re.compile(r"-\d+(_\d{1,3})?[kmg]?hz-\d+(_\d{1,3})?[kmg]?sps")
SI_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TIME_FIELDS = {
    "%Y": r"(?P<year>\d{4})", "%m": r"(?P<month>\d\d)", "%b": r"(?P<month>[a-z]{3})",
    "%d": r"(?P<day>\d\d)", "%H": r"(?P<hour>\d\d)", "%M": r"(?P<minute>\d\d)",
    "%S": r"(?P<second>\d\d)", "%L": r"(?P<ms>\d{3})",
}  # fmt: skip
SDRANGEL_TIME = "%Y-%m-%dt%H_%M_%S_%L"
UTC_TIMES = (
    "gqrx_%Y%m%d_%H%M%S", "%Y%m%d[_t]%H%M%Sz", r"satnogs_\d+_%Y-%m-%dt%H-%M-%S",
    r"%Y-%m-%d_%H-%M-%S(-%L)?_\d+sps", SDRANGEL_TIME,
)  # fmt: skip
LOCAL_TIMES = (
    "%H-%M-%S_%d-%m-%Y", "sdrconnect_[a-z]+_%Y%m%d_%H%M%S", r"%d-%b-%Y %H%M%S\.%L",
    r"_%Y-%m-%d_%H-%M-%S(-\d+)?\.wav$", r"-%Y%m%d_%H%M%S-[\d_]+[kmg]?hz-",
)  # fmt: skip


class FileNameInfo(NamedTuple):
    """What a recording's name states. A `start_ns` of 0 means that it states no time."""

    sample_format: SampleFormat | None
    rate_hz: float | None
    centre_hz: float | None
    start_ns: int


def beside(path: Path, ending: str) -> Path:
    """Return the path of the same name with another ending, in whichever letter case it has."""
    if path.suffix.lower() == ending:
        return path
    usual = path.with_suffix(ending.upper() if path.suffix.isupper() else ending)
    with contextlib.suppress(OSError):
        if not usual.exists():
            others = sorted(
                p for p in path.parent.iterdir() if p.name.lower() == usual.name.lower()
            )
            return next((p for p in others if p.stem == path.stem), others[0] if others else usual)
    return usual


def named_dtype(path: Path) -> str | None:
    """Return the NumPy type of I and Q that a raw file's name implies, if it implies one."""
    if DEMODULATED_NAME.search(name := path.name.lower()):
        return None
    return "<f4" if FLOAT_NAME.search(name) else RAW_ENDINGS.get(path.suffix.lower())


def find_time(path: Path, layout: str) -> int:
    """Return the time that a name holds in one of the layouts, or 0 if it holds none."""
    pattern = re.sub("%.", lambda field: TIME_FIELDS[field[0]], layout)
    if not (found := re.search(pattern, path.name.lower(), re.ASCII)):
        return 0
    with contextlib.suppress(ValueError, OverflowError):  # digits that only look like a time
        texts = found.groupdict("0")
        month = (
            MONTHS.index(texts["month"]) + 1 if texts["month"].isalpha() else int(texts["month"])
        )
        hour, minute, second = (int(texts[name]) for name in ("hour", "minute", "second"))
        start = datetime(int(texts["year"]), month, int(texts["day"]), hour, minute, second)
        start_ns = unix_ns(start if layout in UTC_TIMES else start.astimezone())
        return start_ns + int(texts.get("ms", 0)) * 10**6
    return 0


def _quantities(path: Path) -> dict[str | None, float]:
    """Return the numbers in a name by their unit, which is "sps" or "hz"."""
    for pattern in PLACED_NUMBERS:
        if found := pattern.search(path.name.lower()):
            return {unit: float(number) for unit, number in found.groupdict().items()}
    urh = URH.search(stem := path.stem.lower())
    return {
        unit or {"k": "sps", "m": "hz"}.get(prefix): round(float(number) * SI_PREFIXES[prefix], 3)
        for number, prefix, unit in QUANTITY.findall(urh[0].replace("_", ".") if urh else stem)
    }


def parse_file_name(path: Path) -> FileNameInfo:
    values, dtype = _quantities(path), named_dtype(path)
    times_ns = (find_time(path, layout) for layout in UTC_TIMES + LOCAL_TIMES)
    return FileNameInfo(
        RAW_TYPES[dtype][0] if dtype else None, values.get("sps"), values.get("hz"),
        next(filter(None, times_ns), 0),
    )  # fmt: skip
