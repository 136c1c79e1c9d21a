"""Run a radio's command-line program, which writes samples to stdout and errors to stderr."""

import contextlib
import ctypes
import fcntl
import logging
import os
import re
import select
import signal
import subprocess
import sys
from collections import deque

from coherer_dsp.radios.tuning import RadioError

log = logging.getLogger(__name__)

PIPE_BYTES = 1 << 20
TOOL_TIMEOUT_S = 10.0
END_S = 1.0
SET_DEATH_SIGNAL = 1  # of prctl
PACKAGES = {"rtl": "rtl-sdr", "hackrf": "hackrf"}
RTL_DENIED, HACKRF_DENIED = "usb_open error -3", "Access denied"
HACKRF_ABSENT = "HackRF not found"
# The programs' error texts, and what to tell the operator.
ADVICE = {
    RTL_DENIED: "no permission to open it; install rtl-sdr's udev rules, and join plugdev",
    HACKRF_DENIED: "no permission to open it; install hackrf's udev rules, and join plugdev",
    # librtlsdr prints the first if it is built not to detach the TV driver, and else the second.
    "Kernel driver is active": (
        "the TV driver or another program has it; blacklist dvb_usb_rtl28xxu, or stop that program"
    ),
    "Detaching kernel driver failed": "the TV driver has it; blacklist the module dvb_usb_rtl28xxu",
    "usb_claim_interface error -6": "another program is using it; stop that one",
    "Resource busy": "another program is using it; stop that one",
    "No supported devices found": "no RTL-SDR is plugged in",
    HACKRF_ABSENT: "no such HackRF is plugged in",
    "No matching devices found": "no such RTL-SDR is plugged in; check radio.device",
    "No supported tuner found": "its tuner does not answer; plug it in again, or update rtl-sdr",
    "Failed to submit transfer": "USB has too little memory; raise usbcore's usbfs_memory_mb",
    "Failed to set sample rate": "it could not set the sample rate; give another --rate",
    "Failed to set center freq": "it could not tune to the frequency",
    "Couldn't transfer any bytes": "it has stopped sending; check its USB cable and power",
}
FAILURE = re.compile("error|failed|invalid option", re.IGNORECASE)


def missing(program: str) -> RadioError:
    package = PACKAGES[program.partition("_")[0]]
    return RadioError(f"{program} is not on PATH; install the package {package}")


def advice_for(output: str) -> str | None:
    return next((fix for words, fix in ADVICE.items() if words in output), None)


def run_tool(*command: str) -> str:
    """Run a short-lived tool, and return its standard output and error together."""
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            timeout=TOOL_TIMEOUT_S, check=False, errors="replace",
        ).stdout  # fmt: skip
    except FileNotFoundError:
        raise missing(command[0]) from None
    except subprocess.TimeoutExpired:
        raise RadioError(f"{command[0]} hangs; unplug the radio and plug it in again") from None


def widen(pipe: int) -> None:
    """For fewer, larger reads, where Linux allows."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


class Program:
    """On Linux the process dies with the thread that started it, and so releases the radio."""

    restarts = True

    def __init__(self, *command: str) -> None:
        self._start(*command)

    def restart(self, *command: str) -> None:
        self._end()
        self._start(*command)

    def _start(self, *command: str) -> None:
        self.overruns = 0
        self._name, self._partial_line = command[0], ""
        self._stderr_lines: deque[str] = deque(maxlen=40)
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

        def set_signals() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # which a stage ignores
            if prctl:
                prctl(SET_DEATH_SIGNAL, int(signal.SIGKILL))

        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                start_new_session=True, preexec_fn=set_signals,
            )  # fmt: skip
        except FileNotFoundError:
            raise missing(self._name) from None
        assert self._process.stdout
        assert self._process.stderr
        self._stdout, self._stderr = self._process.stdout.fileno(), self._process.stderr.fileno()
        self._open = [self._stderr, self._stdout]
        widen(self._stdout)

    def on_stderr_line(self, line: str) -> None:
        """Raise on a known fault, since the program only warns of some and keeps running."""
        self._stderr_lines.append(line)
        if fix := advice_for(line):
            raise RadioError(fix)
        if line.startswith("WARNING: Failed"):  # to set the gain or the ppm
            log.warning("%s: %s", self._name, line.removeprefix("WARNING: "))

    def _read_stderr(self) -> None:
        data = os.read(self._stderr, PIPE_BYTES)
        if not data:
            self._open.remove(self._stderr)
        text = self._partial_line[-1000:] + (data.decode(errors="replace") or "\n")
        *lines, self._partial_line = text.split("\n")
        for line in filter(str.strip, lines):
            self.on_stderr_line(line)

    def read(self, timeout_s: float) -> bytes:
        ready = select.select(self._open, [], [], timeout_s)[0]
        if self._stderr in ready:
            self._read_stderr()
        if self._stdout not in ready:
            return b""
        if data := os.read(self._stdout, PIPE_BYTES):
            return data
        while self._stderr in self._open and select.select([self._stderr], [], [], END_S)[0]:
            self._read_stderr()
        # hackrf_transfer goes on to describe its own shutdown.
        lines = [line for line in self._stderr_lines if FAILURE.search(line)] or self._stderr_lines
        raise RadioError(f"{self._name} ended: {lines[-1] if lines else 'no word why'}")

    def close(self) -> None:
        self._end()

    def _end(self) -> None:
        if self._process.stdout and self._process.stdout.closed:  # a restart has failed
            return
        with self._process as process:
            process.terminate()
            try:
                process.communicate(timeout=END_S)
            except subprocess.TimeoutExpired:
                process.kill()
