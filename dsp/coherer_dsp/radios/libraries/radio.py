"""The node's end of the child process that reads a radio through a library."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from typing import TypeVar

import msgspec

from coherer_dsp.radios.gain_rule import nearest
from coherer_dsp.radios.libraries.exchange import (
    MARK,
    Fault,
    Notice,
    NotInstalledError,
    Opened,
    Overruns,
    Receive,
    Report,
    Request,
)
from coherer_dsp.radios.programs import EXIT_TIMEOUT_S, Program
from coherer_dsp.radios.tuning import RadioError, Tuning

log = logging.getLogger(__name__)

READER = "coherer_dsp.radios.libraries.reader"
ANSWER_TIMEOUT_S = 30.0  # Some radios load firmware or an FPGA's image when they are opened.
Answer = TypeVar("Answer")


class Reader(Program):
    """A child that has been given a request."""

    def __init__(self, request: Request) -> None:
        self._answer: Report | None = None
        self._fault: RadioError | None = None
        self._notices: list[str] = []
        self._early = b""  # samples that came together with the answer
        super().__init__(sys.executable, "-P", "-m", READER, msgspec.json.encode(request).decode())
        self._name = "the radio's driver"

    def on_stderr_line(self, line: str) -> None:
        if not line.startswith(MARK):
            self._stderr_lines.append(line)
            return
        report = msgspec.json.decode(line.removeprefix(MARK), type=Report)
        if isinstance(report, Fault):
            self._fault = (NotInstalledError if report.not_installed else RadioError)(report.text)
            raise self._fault
        if isinstance(report, Overruns):
            self.overruns = report.total
        elif isinstance(report, Notice):
            self._notices.append(report.text)
        else:
            self._answer = report

    def read(self, timeout_s: float) -> bytes:
        early, self._early = self._early, b""
        try:
            return early or super().read(timeout_s)
        except RadioError:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if not self._fault and (code := self._process.wait(EXIT_TIMEOUT_S)) < 0:
                    raise RadioError(
                        f"the radio's driver crashed ({signal.strsignal(-code)}); "
                        "check the radio's cable, or update the driver"
                    ) from None
            raise

    def answer(self, kind: type[Answer]) -> Answer:
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while not isinstance(self._answer, kind):
            if time.monotonic() > deadline:
                raise RadioError("the radio's driver hangs; unplug the radio and plug it in again")
            try:
                self._early = self.read(EXIT_TIMEOUT_S)
            except RadioError:
                if self._fault or not self._answer:  # A child may end as soon as it has answered.
                    raise
        return self._answer


def ask(request: Request, kind: type[Answer]) -> Answer:
    """Return a child's answer to a question. Raise RadioError if the child has none."""
    with contextlib.closing(Reader(request)) as reader:
        return reader.answer(kind)


class LibraryRadio(Reader):
    """An open HackRF or SoapySDR radio, whose gain changes while its samples go on."""

    def __init__(self, tuning: Tuning) -> None:
        gain_db = tuning.controls.gain_db
        rest = replace(tuning, controls=msgspec.structs.replace(tuning.controls, gain_db=None))
        super().__init__(Receive(rest, None if isinstance(gain_db, str) else gain_db))
        try:
            opened = self.answer(Opened)
        except BaseException:
            self.close()
            raise
        self.identity, self.steps_db, self.gain_db = opened.serial, opened.steps_db, opened.gain_db

    def read(self, timeout_s: float) -> bytes:
        data = super().read(timeout_s)
        # Warnings wait for samples, or every attempt to open an absent radio would repeat them.
        while data and self._notices:
            log.warning("%s", " ".join(self._notices.pop(0).split()))
        return data

    def set_gain(self, gain_db: float) -> None:
        assert self._process.stdin
        self.gain_db = nearest(self.steps_db, gain_db)
        with contextlib.suppress(BrokenPipeError):  # The next read gives the cause.
            os.write(self._process.stdin.fileno(), f"{self.gain_db}\n".encode())
