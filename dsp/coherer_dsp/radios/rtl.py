"""Read an RTL-SDR through `rtl_sdr` or an `rtl_tcp` server."""

import logging
import os
import re
import select
import socket
import struct
from typing import NamedTuple
from urllib.parse import urlsplit

from coherer_dsp.radios.gain_rule import nearest
from coherer_dsp.radios.programs import ADVICE, RTL_DENIED, Program, advice_for, run_tool
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning

log = logging.getLogger(__name__)

FULL_GAIN_DB = 49.6
# The longest USB transfer. The driver keeps 15 transfers, so longer ones ride out a longer stall,
# and delay every sample more.
TRANSFER_S = 0.055
TRANSFER_UNIT_BYTES = 16384  # librtlsdr wants transfers that are a multiple of this
MIN_MANUAL_GAIN_DB = 0.1  # rtl_sdr takes a gain of 0 to mean the tuner's AGC
DEVICE_LINE = re.compile(r"^ +(\d+): +(.*), SN: (.*)$", re.MULTILINE)
DEVICE_COUNT = re.compile(r"Found (\d{1,3}) device")
PRINTABLE_NAMES = re.compile(r"[ -~]{2,}, [ -~]{2,}, [ -~]{2,}")  # maker, product and serial
TCP_PORT = 1234
TCP_TIMEOUT_S = 5.0
GREETING = struct.Struct(">4sII")  # magic, tuner, count of gains
COMMAND = struct.Struct(">Bi")
FREQUENCY, RATE, MANUAL_GAIN, GAIN, PPM, BIAS_TEE = 1, 2, 3, 4, 5, 14  # rtl_tcp's commands
R82XX_DB = (
    0.0, 0.9, 1.4, 2.7, 3.7, 7.7, 8.7, 12.5, 14.4, 15.7, 16.6, 19.7, 20.7, 22.9, 25.4, 28.0, 29.7,
    32.8, 33.8, 36.4, 37.2, 38.6, 40.2, 42.1, 43.4, 43.9, 44.5, 48.0, FULL_GAIN_DB,
)  # fmt: skip
# The gains of the older tuners, by librtlsdr's names, in the order of rtl_tcp's numbers from 1.
OLDER_TUNERS_DB = {
    "E4000": (-1.0, 1.5, 4.0, 6.5, 9.0, 11.5, 14.0, 16.5, 19.0, 21.5, 24.0, 29.0, 34.0, 42.0),
    "FC0012": (-9.9, -4.0, 7.1, 17.9, 19.2),
    "FC0013": (
        -9.9, -7.3, -6.5, -6.3, -6.0, -5.8, -5.4, 5.8, 6.1, 6.3, 6.5, 6.7, 6.8, 7.0, 7.1, 17.9,
        18.1, 18.2, 18.4, 18.6, 18.8, 19.1, 19.7,
    ),
    "2580": (0.0,),
}  # fmt: skip
TUNER_FOUND = re.compile(r"Found .* (\S+) tuner")


class Dongle(NamedTuple):
    number: int
    product: str
    serial: str


def dongles() -> list[Dongle]:
    """List the RTL-SDRs that are plugged in.

    When rtl_sdr is asked for a device that cannot exist, it lists those that do, and opens none.
    """
    output = run_tool("rtl_sdr", "-d", "no such device, only a listing", "-")
    listed = {int(n): (product, serial) for n, product, serial in DEVICE_LINE.findall(output)}
    count = int(found[1]) if (found := DEVICE_COUNT.search(output)) else 0
    return [Dongle(n, *listed.get(n, ("", ""))) for n in range(count)]


def _any_denied(found: list[Dongle]) -> bool:
    """Return whether any dongle cannot be opened for lack of permission.

    Such a dongle is listed with junk, or with the previous dongle's strings. Only dongles that are
    listed so are opened to find out, since another stream may be about to open any other.
    """
    names = [f"{dongle.product}, {dongle.serial}" for dongle in found]
    return any(
        RTL_DENIED in run_tool("rtl_sdr", "-d", str(n), "-n", "1", os.devnull)
        for n, name in enumerate(names)
        if not PRINTABLE_NAMES.fullmatch(name) or name in names[:n]
    )


def _index(controls: RadioControls) -> int:
    """Return the chosen dongle's index. rtl_sdr would take a serial like 00000001 for an index."""
    if controls.serial is None:
        return controls.device or 0
    found = dongles()
    if numbers := [dongle.number for dongle in found if dongle.serial == controls.serial]:
        if len(numbers) > 1:
            log.warning(
                "%d RTL-SDRs list the serial %s, and the first is used; "
                "give each its own with rtl_eeprom -s",
                len(numbers), controls.serial,
            )  # fmt: skip
        return numbers[0]
    if _any_denied(found):
        raise RadioError(ADVICE[RTL_DENIED])
    others = ", ".join(dongle.serial for dongle in found) or "none"
    raise RadioError(
        f"no RTL-SDR has the serial {controls.serial}; "
        f"set radio.serial to one that is plugged in: {others}"
    )


class RtlSdr(Program):
    """A local RTL-SDR, read through `rtl_sdr`."""

    def __init__(self, tuning: Tuning) -> None:
        controls, self._index = tuning.controls, _index(tuning.controls)
        self._needs_v4_driver = False
        # Debian's rtl_sdr has no flag for the bias tee, but leaves it as rtl_biast set it.
        if controls.bias_tee and (fix := advice_for(self._bias_tee(True))):
            raise RadioError(fix)
        self._bias_tee_is_on = controls.bias_tee
        self._tuning, self._gain_refused = tuning, False
        self.steps_db: tuple[float, ...] = R82XX_DB
        super().__init__(*self._command(controls.first_gain_db(FULL_GAIN_DB)))

    @property
    def gain_db(self) -> float | None:
        return None if self._gain_refused else nearest(self.steps_db, self._requested_db)

    def set_gain(self, gain_db: float) -> None:
        self.restart(*self._command(gain_db))

    def _command(self, gain_db: float) -> tuple[str, ...]:
        tuning, controls = self._tuning, self._tuning.controls
        self._requested_db = gain_db if abs(gain_db) >= MIN_MANUAL_GAIN_DB else MIN_MANUAL_GAIN_DB
        units = max(int(2 * tuning.rate_hz * TRANSFER_S / TRANSFER_UNIT_BYTES), 1)
        transfer_bytes = units * TRANSFER_UNIT_BYTES
        return (
            "rtl_sdr", "-d", str(self._index), "-f", f"{tuning.centre_hz:.0f}",
            "-s", f"{tuning.rate_hz:.0f}", "-p", str(controls.ppm or 0), "-b", str(transfer_bytes),
            "-g", f"{self._requested_db:g}", "-",
        )  # fmt: skip

    def _bias_tee(self, on: bool) -> str:
        return run_tool("rtl_biast", "-d", str(self._index), "-b", str(int(on)))

    def on_stderr_line(self, line: str) -> None:
        super().on_stderr_line(line)
        if (listed := DEVICE_LINE.match(line)) and int(listed[1]) == self._index:
            self._needs_v4_driver = "Blog V4" in listed[2]
        elif tuner := TUNER_FOUND.match(line):
            self.steps_db = OLDER_TUNERS_DB.get(tuner[1], R82XX_DB)
        elif "Failed to set tuner gain" in line:
            self._gain_refused = True
        elif "V4 Detected" in line:
            self._needs_v4_driver = False
        elif line.startswith("Reading samples") and self._needs_v4_driver:
            raise RadioError(
                "this driver is too old for an RTL-SDR Blog V4; install rtl-sdr 2.0 or later"
            )

    def close(self) -> None:
        super().close()
        if self._bias_tee_is_on:
            self._bias_tee(False)


class RtlTcp:
    """A connection to an `rtl_tcp` server."""

    overruns, restarts = 0, False

    def __init__(self, tuning: Tuning) -> None:
        url, controls = urlsplit(tuning.address.replace("_", "-", 1)), tuning.controls
        self._socket = socket.create_connection((url.hostname, url.port or TCP_PORT), TCP_TIMEOUT_S)
        try:
            greeting = b""
            while len(greeting) < GREETING.size:
                greeting += self._receive(GREETING.size - len(greeting))
            magic, tuner, _ = GREETING.unpack(greeting)
            if magic != b"RTL0":
                raise RadioError("the server is not rtl_tcp; check the port")
            self.steps_db = dict(enumerate(OLDER_TUNERS_DB.values(), 1)).get(tuner, R82XX_DB)
            self._requested_db = controls.first_gain_db(self.steps_db[-1])
            if self.steps_db is not R82XX_DB:  # older tuners refuse or misread a gain between steps
                self._requested_db = nearest(self.steps_db, self._requested_db)
            commands = {  # the server keeps its own value for any that is None
                RATE: round(tuning.rate_hz),
                PPM: controls.ppm,
                FREQUENCY: round(tuning.centre_hz),
                MANUAL_GAIN: 1,
                GAIN: round(10 * self._requested_db),
                BIAS_TEE: controls.bias_tee,
            }
            asked = (command for command in commands.items() if command[1] is not None)
            self._socket.sendall(b"".join(COMMAND.pack(*command) for command in asked))
        except BaseException:
            self.close()
            raise

    @property
    def gain_db(self) -> float:
        """Return the gain in use. The driver takes the first step that is high enough."""
        return next((db for db in self.steps_db if db >= self._requested_db), self.steps_db[-1])

    def set_gain(self, gain_db: float) -> None:
        self._socket.sendall(COMMAND.pack(GAIN, round(10 * gain_db)))
        self._requested_db = gain_db

    def _receive(self, max_bytes: int) -> bytes:
        if data := self._socket.recv(max_bytes):
            return data
        raise RadioError("rtl_tcp closed the connection; check that the server is running")

    def read(self, timeout_s: float) -> bytes:
        return (
            self._receive(1 << 20) if select.select([self._socket], [], [], timeout_s)[0] else b""
        )

    def close(self) -> None:
        self._socket.close()
