"""Run a radio's own program, which writes samples to a pipe and its troubles to another."""

import contextlib
import ctypes
import fcntl
import functools
import os
import select
import signal
import subprocess
import sys
from collections import deque

from coherer_dsp.radios.tuning import RadioError

PIPE_BYTES = 1 << 20
TOOL_TIMEOUT_S = 10.0
END_S = 1.0
SET_DEATH_SIGNAL = 1  # of prctl
PACKAGES = {"rtl": "rtl-sdr", "hackrf": "hackrf"}
# What the programs say, and what to tell the operator.
FIXES = {
    "usb_open error -3": "no permission to open it; install rtl-sdr's udev rules, and join plugdev",
    "Access denied": "no permission to open it; install hackrf's udev rules, and join plugdev",
    "Kernel driver is active": "the TV driver has it; blacklist the module dvb_usb_rtl28xxu",
    "usb_claim_interface error -6": "another program is using it; stop that one",
    "Resource busy": "another program is using it; stop that one",
    "No supported devices found": "no RTL-SDR is plugged in",
    "HackRF not found": "no such HackRF is plugged in",
    "No matching devices found": "no such RTL-SDR is plugged in; check radio.device",
    "Failed to set sample rate": "it could not set the sample rate; give another --rate",
    "Failed to set center freq": "it could not tune to the frequency",
}


def missing(program: str) -> RadioError:
    package = PACKAGES[program.partition("_")[0]]
    return RadioError(f"{program} is not on PATH; install the package {package}")


def fix_for(said: str) -> str | None:
    return next((fix for words, fix in FIXES.items() if words in said), None)


def ask(*command: str) -> str:
    """All that a short-lived tool says."""
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            timeout=TOOL_TIMEOUT_S, check=False, errors="replace",
        ).stdout  # fmt: skip
    except FileNotFoundError:
        raise missing(command[0]) from None
    except subprocess.TimeoutExpired:
        raise RadioError(f"{command[0]} hangs; unplug the radio and plug it in again") from None


class Program:
    """On Linux it dies with the thread that started it, so a wedged one never keeps the radio."""

    def __init__(self, *command: str) -> None:
        self.overruns = 0
        self._name, self._unfinished = command[0], ""
        self._said: deque[str] = deque(maxlen=40)
        die_with_us = None
        if sys.platform == "linux":
            prctl = ctypes.CDLL(None).prctl
            die_with_us = functools.partial(prctl, SET_DEATH_SIGNAL, int(signal.SIGKILL))
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                start_new_session=True, preexec_fn=die_with_us,
            )  # fmt: skip
        except FileNotFoundError:
            raise missing(self._name) from None
        assert self._process.stdout
        assert self._process.stderr
        self._samples, self._remarks = self._process.stdout.fileno(), self._process.stderr.fileno()
        self._open = [self._remarks, self._samples]
        with contextlib.suppress(OSError, AttributeError):  # fewer, larger reads where Linux allows
            fcntl.fcntl(self._samples, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def hear(self, line: str) -> None:
        """A line of its standard error. Some troubles it only warns of, and then goes on."""
        self._said.append(line)
        if fix := fix_for(line):
            raise RadioError(fix)

    def _read_remarks(self) -> None:
        data = os.read(self._remarks, PIPE_BYTES)
        if not data:
            self._open.remove(self._remarks)
        text = self._unfinished[-1000:] + (data.decode(errors="replace") or "\n")
        *lines, self._unfinished = text.split("\n")
        for line in filter(str.strip, lines):
            self.hear(line)

    def read(self, timeout_s: float) -> bytes:
        ready = select.select(self._open, [], [], timeout_s)[0]
        if self._remarks in ready:
            self._read_remarks()
        if self._samples not in ready:
            return b""
        if data := os.read(self._samples, PIPE_BYTES):
            return data
        while self._remarks in self._open and select.select([self._remarks], [], [], END_S)[0]:
            self._read_remarks()
        raise RadioError(f"{self._name} ended: {self._said[-1] if self._said else 'no word why'}")

    def close(self) -> None:
        with self._process as process:
            process.terminate()
            try:
                process.communicate(timeout=END_S)
            except subprocess.TimeoutExpired:
                process.kill()
