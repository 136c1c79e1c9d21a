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

PIPE_BYTES = 1 << 20  # the largest pipe that Linux gives an ordinary user by default
TOOL_TIMEOUT_S = 10.0  # a tool that lists radios has hung if it takes longer
EXIT_TIMEOUT_S = 1.0  # how long a program has to exit before it is killed
KEPT_STDERR_LINES, MAX_LINE_CHARACTERS = 40, 1000  # these limit the memory for a program's errors
PR_SET_PDEATHSIG = 1  # the prctl option that signals a process when its parent dies
RTL_DENIED, RTL_ABSENT = "usb_open error -3", "No supported devices found"
IN_USE = "another program is using the radio; stop that program"
# The programs' error texts, each with the cause and the fix that the operator is given.
ADVICE = {
    RTL_DENIED: (
        "no permission to open the RTL-SDR; install rtl-sdr's udev rules, "
        "and join the group plugdev"
    ),
    # librtlsdr prints the second of these two if it is built to detach the TV driver.
    "Kernel driver is active": (
        "Linux's TV driver or another program is using the RTL-SDR; "
        "blacklist the module dvb_usb_rtl28xxu, or stop that program"
    ),
    "Detaching kernel driver failed": (
        "Linux's TV driver is using the RTL-SDR; blacklist the module dvb_usb_rtl28xxu"
    ),
    "usb_claim_interface error -6": IN_USE,
    RTL_ABSENT: "no RTL-SDR is plugged in; plug one in, or check its cable",
    "cb transfer status": "the RTL-SDR is unplugged or has stopped; check its USB cable and power",
    "No supported tuner found": (
        "the RTL-SDR's tuner does not answer; plug the radio in again, or update rtl-sdr"
    ),
    "Failed to submit transfer": (
        "Linux allows USB transfers too little memory; raise usbcore's usbfs_memory_mb"
    ),
    "Failed to set sample rate": "the radio refused the sample rate; give another --rate",
    "Failed to set center freq": (
        "the radio could not tune to the frequency; check that its tuner covers the frequency"
    ),
}
FAILURE = re.compile("error|failed|invalid option", re.IGNORECASE)


def not_installed(program: str) -> RadioError:
    return RadioError(f"{program} is not on PATH; install the package rtl-sdr")


def advice_for(output: str) -> str | None:
    """Return the cause and the fix for a known error in a program's output, or None."""
    return next((fix for words, fix in ADVICE.items() if words in output), None)


def run_tool(*command: str) -> str:
    """Run a short-lived tool, and return its standard output and error together."""
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            timeout=TOOL_TIMEOUT_S, check=False, errors="replace",
        ).stdout  # fmt: skip
    except FileNotFoundError:
        raise not_installed(command[0]) from None
    except subprocess.TimeoutExpired:
        raise RadioError(f"{command[0]} hangs; unplug the radio and plug it in again") from None


def enlarge_pipe(pipe: int) -> None:
    """Enlarge a pipe's buffer where Linux allows that, so that reads are fewer and larger."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


class Program:
    """A running program that reads a radio.

    On Linux the program dies with the thread that started it, and so releases the radio.
    """

    stop_signal = signal.SIGTERM

    def __init__(self, *command: str) -> None:
        self.overruns = 0
        self._name, self._partial_line = command[0], ""
        self._stderr_lines: deque[str] = deque(maxlen=KEPT_STDERR_LINES)
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

        def set_signals() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the DSP stage ignores SIGTERM
            if prctl:
                prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))

        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                start_new_session=True, preexec_fn=set_signals,
            )  # fmt: skip
        except FileNotFoundError:
            raise not_installed(self._name) from None
        assert self._process.stdout
        assert self._process.stderr
        self._stdout, self._stderr = self._process.stdout.fileno(), self._process.stderr.fileno()
        self._open_pipes = [self._stderr, self._stdout]
        enlarge_pipe(self._stdout)

    def on_stderr_line(self, line: str) -> None:
        """Raise RadioError for a known fault, since a program keeps running after some faults."""
        self._stderr_lines.append(line)
        if fix := advice_for(line):
            raise RadioError(fix)
        if line.startswith("WARNING: Failed"):  # to set the gain or the ppm
            log.warning("%s: %s", self._name, line.removeprefix("WARNING: "))

    def _read_stderr(self) -> None:
        data = os.read(self._stderr, PIPE_BYTES)
        if not data:
            self._open_pipes.remove(self._stderr)
        text = self._partial_line[-MAX_LINE_CHARACTERS:] + (data.decode(errors="replace") or "\n")
        *lines, self._partial_line = text.split("\n")
        for line in filter(str.strip, lines):
            self.on_stderr_line(line)

    def read(self, timeout_s: float) -> bytes:
        ready = select.select(self._open_pipes, [], [], timeout_s)[0]
        if self._stderr in ready:
            self._read_stderr()
        if self._stdout not in ready:
            return b""
        if data := os.read(self._stdout, PIPE_BYTES):
            return data
        while (
            self._stderr in self._open_pipes
            and select.select([self._stderr], [], [], EXIT_TIMEOUT_S)[0]
        ):
            self._read_stderr()
        # Prefer a line that names a failure, since a program may end by describing its shutdown.
        lines = [line for line in self._stderr_lines if FAILURE.search(line)] or self._stderr_lines
        raise RadioError(f"{self._name} ended: {lines[-1] if lines else 'it printed no reason'}")

    def close(self) -> None:
        with self._process as process:
            process.send_signal(self.stop_signal)
            try:
                process.communicate(timeout=EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
