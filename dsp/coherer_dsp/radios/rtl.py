"""Read an RTL-SDR through `rtl_tcp`, which changes the gain without interrupting the samples."""

import contextlib
import re
import select
import signal
import socket
import struct
import time
from urllib.parse import urlsplit

from coherer_dsp.radios import dongles
from coherer_dsp.radios.gain_rule import nearest
from coherer_dsp.radios.programs import EXIT_TIMEOUT_S, Program, run_tool
from coherer_dsp.radios.tuning import RadioError, Tuning

FULL_GAIN_DB = 49.6
# An R820T's own AGC also raises its last amplifier, which the manual gains leave fixed. With no
# strong steady signal the AGC stays at about this gain, so it serves as one more step.
AGC_GAIN_DB = 58.6
MIN_MANUAL_GAIN_DB = 0.1  # rtl_tcp's flag takes a gain of 0 to mean the tuner's AGC
TRANSFER_BYTES = 1 << 18  # the length of rtl_tcp's USB transfers, which has no flag
# rtl_tcp discards transfers beyond this many unread ones. These last 3.5 s at 2.4 Msps, and its
# own limit of 500 would take 131 MB.
KEPT_TRANSFERS = 64
LOOPBACK = "127.0.0.1"
LISTEN_TIMEOUT_S = 10.0  # rtl_tcp has hung if it takes longer to open a dongle
LISTEN_POLL_S = 0.01  # rtl_tcp serves only its first client, so the node connects at once
# An older tuner may refuse the first gain, and is then sent its own step. The other line gives the
# ppm, and would be taken for the cause of a failure.
HARMLESS = re.compile("Failed to set tuner gain|Tuner error set")
# The dongles that are deaf with a driver that does not know them. Each has the words that the
# right driver prints, and the advice if those words are missing.
SPECIAL_DRIVERS = {
    "Blog V4": (
        "Blog V4 Detected",
        "this driver is too old for an RTL-SDR Blog V4; install rtl-sdr 2.0 or later",
    ),
    "Blog V4L": (
        "Blog V4 Lite Detected",
        "this driver does not know the RTL-SDR Blog V4 Lite; "
        "install the latest driver from github.com/rtlsdrblog/rtl-sdr-blog",
    ),
}
TCP_PORT = 1234
TCP_TIMEOUT_S = 5.0
GREETING = struct.Struct(">4sII")  # magic, tuner, count of gains
COMMAND = struct.Struct(">Bi")
FREQUENCY, RATE, MANUAL_GAIN, GAIN, PPM, BIAS_TEE = 1, 2, 3, 4, 5, 14  # rtl_tcp's commands
R82XX_DB = (
    0.0, 0.9, 1.4, 2.7, 3.7, 7.7, 8.7, 12.5, 14.4, 15.7, 16.6, 19.7, 20.7, 22.9, 25.4, 28.0, 29.7,
    32.8, 33.8, 36.4, 37.2, 38.6, 40.2, 42.1, 43.4, 43.9, 44.5, 48.0, FULL_GAIN_DB, AGC_GAIN_DB,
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


class RtlTcp:
    """A connection to an `rtl_tcp` server."""

    overruns = 0

    def __init__(self, tuning: Tuning) -> None:
        url, controls = urlsplit(tuning.address.replace("_", "-", 1)), tuning.controls
        self._socket = socket.create_connection((url.hostname, url.port or TCP_PORT), TCP_TIMEOUT_S)
        try:
            self._read_greeting()
            self._requested_db = controls.first_gain_db(FULL_GAIN_DB)
            # Older tuners refuse or misread a gain between steps.
            if self.steps_db is not R82XX_DB or self._requested_db > FULL_GAIN_DB:
                self._requested_db = nearest(self.steps_db, self._requested_db)
            self._send({
                RATE: round(tuning.rate_hz),
                PPM: controls.ppm,
                FREQUENCY: round(tuning.centre_hz),
                MANUAL_GAIN: (manual := self._requested_db != AGC_GAIN_DB),
                GAIN: round(10 * self._requested_db) if manual else None,
                BIAS_TEE: controls.bias_tee,
            })  # fmt: skip
        except BaseException:
            self.close()
            raise

    def _read_greeting(self) -> None:
        greeting = b""
        while len(greeting) < GREETING.size:
            greeting += self._receive(GREETING.size - len(greeting))
        magic, tuner, _ = GREETING.unpack(greeting)
        if magic != b"RTL0":
            raise RadioError("the server is not rtl_tcp; check the port")
        self.steps_db = dict(enumerate(OLDER_TUNERS_DB.values(), 1)).get(tuner, R82XX_DB)

    def _send(self, commands: dict[int, int | None]) -> None:
        """Send commands. The server keeps its own value for any that is None."""
        asked = (command for command in commands.items() if command[1] is not None)
        self._socket.sendall(b"".join(COMMAND.pack(*command) for command in asked))

    @property
    def gain_db(self) -> float:
        """Return the gain in use. The driver takes the first step that is high enough."""
        return next((db for db in self.steps_db if db >= self._requested_db), self.steps_db[-1])

    def set_gain(self, gain_db: float) -> None:
        if gain_db == AGC_GAIN_DB:
            self._send({MANUAL_GAIN: 0})
        else:  # An R820T leaves its AGC when it is given a gain.
            self._send({GAIN: round(10 * gain_db)})
        self._requested_db = gain_db

    def _receive(self, max_bytes: int) -> bytes:
        if data := self._socket.recv(max_bytes):
            return data
        raise RadioError("rtl_tcp closed the connection; check that the server is running")

    def read(self, timeout_s: float, max_bytes: int = 1 << 20) -> bytes:
        ready = select.select([self._socket], [], [], timeout_s)[0]
        return self._receive(max_bytes) if ready else b""

    def close(self) -> None:
        self._socket.close()


class LocalServer(Program):
    """The node's own `rtl_tcp`. Its `read` returns only text, and raises RadioError for a fault."""

    stop_signal = signal.SIGKILL  # on SIGTERM, rtl_tcp drops its client and waits for another

    def __init__(self, *arguments: str) -> None:
        self.start_up_text, self._connected = "", False
        super().__init__("rtl_tcp", "-a", LOOPBACK, "-n", str(KEPT_TRANSFERS), *arguments)

    def on_stderr_line(self, line: str) -> None:
        if not self._connected:
            self.start_up_text += line + "\n"
        elif "i2c wr failed" in line:  # the only sign that a change of gain has failed
            raise RadioError("the RTL-SDR's tuner did not take a command; check its USB power")
        if not HARMLESS.search(line):
            super().on_stderr_line(line)

    def connect(self, port: int) -> socket.socket:
        """Wait until the server has opened its dongle, and return a connection to the server."""
        deadline = time.monotonic() + LISTEN_TIMEOUT_S
        while time.monotonic() < deadline:
            self.read(LISTEN_POLL_S)
            # rtl_tcp ends this error with no newline, and goes on to listen on every address.
            if "bind error" in self._partial_line:
                raise RadioError("rtl_tcp could not listen on its port of the loopback address")
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection((LOOPBACK, port), TCP_TIMEOUT_S)
        raise RadioError("rtl_tcp hangs; unplug the radio and plug it in again")

    def check_dongle(self, dongle: dongles.Dongle) -> None:
        """Raise RadioError unless the server has opened this dongle, with its right driver."""
        self.read(0)
        self._connected, text = True, self.start_up_text
        if (
            dongle not in dongles.parse_listing(text)
            or f"Using device {dongle.number}:" not in text
        ):
            raise RadioError("an RTL-SDR was plugged in or unplugged while one was being opened")
        words, advice = SPECIAL_DRIVERS.get(dongle.product.rpartition(", ")[2], ("", ""))
        if words not in text:
            raise RadioError(advice)


class RtlSdr(RtlTcp):
    """A local RTL-SDR, read through an `rtl_tcp` that the node starts."""

    def __init__(self, tuning: Tuning) -> None:
        self._controls = controls = tuning.controls
        found = dongles.plugged_in()
        dongle = dongles.choose(found, controls, tuning.identity)
        self.identity, self._transfer = dongles.identity_of(dongle, found), b""
        gain_db = controls.first_gain_db(FULL_GAIN_DB)
        with contextlib.ExitStack() as opened, socket.socket() as reserved:
            # While this socket is bound, the system gives its port to no other program.
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind((LOOPBACK, 0))
            port = reserved.getsockname()[1]
            # The tuning goes in flags, since rtl_tcp does not report a command that fails.
            self._server = LocalServer(
                "-p", str(port), "-d", str(dongle.number), "-f", f"{tuning.centre_hz:.0f}",
                "-s", f"{tuning.rate_hz:.0f}", "-P", str(controls.ppm or 0),
                "-g", f"{max(nearest(R82XX_DB, gain_db), MIN_MANUAL_GAIN_DB):g}",
            )  # fmt: skip
            opened.callback(self._server.close)
            self._socket = opened.enter_context(self._server.connect(port))
            self._read_greeting()
            self._server.check_dongle(dongle)
            self.set_gain(nearest(self.steps_db, gain_db))
            # The power goes on only now that the dongle is known to be the right one.
            self._send({BIAS_TEE: bool(controls.bias_tee)})
            self._opened = opened.pop_all()

    def _receive(self, max_bytes: int) -> bytes:
        try:
            return super()._receive(max_bytes)
        except (RadioError, OSError):
            self._server.read(EXIT_TIMEOUT_S)  # the server's own words give a better cause
            raise

    def read(self, timeout_s: float, max_bytes: int = TRANSFER_BYTES) -> bytes:
        """Return a whole transfer or nothing, so that the last sample is as new as its arrival."""
        self._server.read(0)  # rtl_tcp keeps the connection open after its dongle is unplugged
        self._transfer += super().read(timeout_s, max_bytes - len(self._transfer))
        if len(self._transfer) < max_bytes:
            return b""
        whole, self._transfer = self._transfer, b""
        return whole

    def close(self) -> None:
        self._opened.close()
        if self._controls.bias_tee:  # a dongle keeps the power on after its program has ended
            with contextlib.suppress(RadioError):
                dongle = dongles.choose(dongles.plugged_in(), self._controls, self.identity)
                run_tool("rtl_biast", "-d", str(dongle.number), "-b", "0")
