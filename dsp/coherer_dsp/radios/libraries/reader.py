"""The child process that loads a radio's library, and answers one request from the node."""

import contextlib
import ctypes
import os
import queue
import signal
import sys
import threading

import msgspec

from coherer_core.errors import in_words
from coherer_dsp.radios.libraries import hackrf, soapy
from coherer_dsp.radios.libraries.exchange import (
    MARK,
    Describe,
    Fault,
    Find,
    ListModules,
    Names,
    Notice,
    NotInstalledError,
    Overruns,
    Receiver,
    Report,
    Request,
)
from coherer_dsp.radios.libraries.soapy_address import arguments_of, is_soapy
from coherer_dsp.radios.tuning import RadioError, Tuning

# The most samples that wait for a busy node: 2 s from a HackRF, or 0.8 s of 16 bits at 10 Msps.
BACKLOG_BYTES = 32 << 20
GAIN_TIMEOUT_S = 5.0  # a library has hung if a change of gain takes longer
MAX_NOTICES = 10  # A module may log a warning for every buffer.
MAX_NOTICE_CHARACTERS = 300
STDOUT, STDERR = 1, 2

_notices: set[str] = set()


def report(message: Report) -> None:
    """Write a report in a line of its own, even if a library has left its line unfinished."""
    os.write(STDERR, b"\n" + MARK.encode() + msgspec.json.encode(message) + b"\n")


def warn(text: str) -> None:
    if text not in _notices and len(_notices) < MAX_NOTICES:
        _notices.add(text)
        report(Notice(text[:MAX_NOTICE_CHARACTERS]))


class Backlog:
    """Holds samples until the node reads them, so that the radio never waits for the node."""

    def __init__(self, pipe: int) -> None:
        self.stop, self._overruns, self._overflowing = threading.Event(), 0, False
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._added_bytes = self._written_bytes = 0  # each is written by only one thread
        threading.Thread(target=self._write, args=(pipe,), daemon=True).start()

    def add_samples(self, data: bytes) -> None:
        full = self._added_bytes - self._written_bytes > BACKLOG_BYTES
        if not full:
            self._added_bytes += len(data)
            self._chunks.put(data)
        elif not self._overflowing:
            self.add_overruns(1)
        self._overflowing = full

    def add_overruns(self, count: int) -> None:
        if count:
            self._overruns += count
            report(Overruns(self._overruns))

    def _write(self, pipe: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            while True:
                rest = memoryview(chunk := self._chunks.get())
                while rest:
                    rest = rest[os.write(pipe, rest) :]
                self._written_bytes += len(chunk)
        self.stop.set()


def _follow_gains(radio: Receiver, backlog: Backlog, in_use: threading.Lock) -> None:
    """Set each gain that the node sends. Some modules take long, so the reading does not wait."""
    hung = Fault("the radio does not answer a change of gain; unplug it and plug it in again")
    for line in sys.stdin:
        watchdog = threading.Timer(GAIN_TIMEOUT_S, report, [hung])
        watchdog.start()
        try:
            with in_use:
                radio.set_gain(float(line))
        except RadioError as error:
            report(Fault(str(error)))
        watchdog.cancel()
    backlog.stop.set()


def _receive(tuning: Tuning, gain_db: float | None, pipe: int) -> None:
    backlog, in_use = Backlog(pipe), threading.Lock()
    serial = tuning.identity or tuning.controls.serial
    radio: Receiver = (
        soapy.SoapyRadio(tuning.address, serial, warn)
        if is_soapy(tuning.address)
        else hackrf.HackRf(serial)
    )
    try:
        report(radio.start(tuning, gain_db, backlog))
        threading.Thread(target=_follow_gains, args=(radio, backlog, in_use), daemon=True).start()
        radio.run(backlog)
    except RadioError as error:  # It is reported before the closing, which may hang.
        report(Fault(str(error)))
    in_use.acquire()
    radio.close()


def _find(address: str) -> list[str]:
    if not is_soapy(address):
        return hackrf.Library().serials
    arguments = arguments_of(address)
    found = soapy.load(arguments.get("driver")).find(arguments)
    return [each.get("serial", "") for each in found]


def main() -> None:
    request = msgspec.json.decode(sys.argv[1], type=Request)
    # The node stops a child by closing its stdin, so that the radio is released in good order.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pipe = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)  # Text that a library prints must stay out of the samples.
    try:
        if isinstance(request, Find):
            report(Names(_find(request.address)))
        elif isinstance(request, ListModules):
            drivers = soapy.load(None).drivers()
            report(Names(sorted(name for name, fault in drivers.items() if not fault)))
        elif isinstance(request, Describe):
            radio = soapy.SoapyRadio(request.address, request.serial, warn)
            with contextlib.closing(radio):
                offer = radio.offer()
            report(offer)
        else:
            _receive(request.tuning, request.gain_db, pipe)
    except (RadioError, OSError) as error:
        report(Fault(in_words(error), isinstance(error, NotInstalledError)))
    # C's own exit runs the modules' destructors while Python can still take their log messages.
    ctypes.CDLL(None).exit(0)


if __name__ == "__main__":
    main()
