"""Report a live radio's gain, and change it on an operator's command or by the automatic rule.

The radio's thread calls `open` and `apply`, and the DSP stage's thread calls `observe`. They need
no lock, since each thread reads only values that the other replaces whole.
"""

import contextlib
import dataclasses
import logging
import time
from pathlib import Path

import msgspec

from coherer_core.uplink.status import GainChange, Radio
from coherer_dsp.frontend.levels import advice_under_auto_gain
from coherer_dsp.radios.drivers import open_radio
from coherer_dsp.radios.gain_rule import GainRule, nearest
from coherer_dsp.radios.tuning import AUTO, Device, Tuner, Tuning

log = logging.getLogger(__name__)


class GainControl:
    """Opens one radio, and controls its gain.

    Across a restart of the stage, the file `saved` keeps the latest change of gain, and a file
    beside it keeps the radio's identity.
    """

    def __init__(self, tuning: Tuning, saved: Path) -> None:
        self._tuning, self._saved, self._rule = tuning, saved, GainRule()
        # An operator's gain, which overrides the settings.
        self.commanded_gain_db: float | str | None = None
        self._configured: float | str | None = tuning.controls.gain_db
        self._wanted: float | str | None = self._configured
        self._tuner: Tuner | None = None
        self._measured: Radio | None = None
        self._change: GainChange | None = None
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._change = msgspec.json.decode(saved.read_bytes(), type=GainChange)
        self._applied, self._saved_identity = self._change, saved.with_name("radio")
        with contextlib.suppress(OSError, msgspec.DecodeError):
            identity = msgspec.json.decode(self._saved_identity.read_bytes(), type=str)
            self._tuning = dataclasses.replace(tuning, identity=identity)

    def open(self) -> Device:
        """Open the same radio as before, at the gain of the latest change if there has been any."""
        tuning, self._applied = self._tuning, self._change
        if self._applied:
            controls = msgspec.structs.replace(tuning.controls, gain_db=self._applied.to_db)
            tuning = dataclasses.replace(tuning, controls=controls)
        radio = open_radio(tuning)
        if (identity := getattr(radio, "identity", "")) != tuning.identity:
            self._tuning = dataclasses.replace(self._tuning, identity=identity)
            with contextlib.suppress(OSError):
                self._saved_identity.write_bytes(msgspec.json.encode(identity))
        self._tuner = radio if isinstance(radio, Tuner) else None
        return radio

    def apply(self) -> None:
        """Send any new gain to the radio."""
        if (change := self._change) is not self._applied and change and self._tuner:
            self._tuner.set_gain(change.to_db)
            self._applied = change

    def _request_change(self, from_db: float, to_db: float, reason: str) -> None:
        """Log and save a change of gain, which the radio's thread will apply."""
        self._change = GainChange(time.time_ns(), from_db, to_db, reason)
        log.info("%s", self._change.text)
        with contextlib.suppress(OSError):
            self._saved.write_bytes(msgspec.json.encode(self._change))

    def observe(self, levels: Radio | None, now_s: float) -> Radio | None:
        """Choose a gain from a measurement of the levels, and return the levels with the gain.

        Return None if there is no new measurement.
        """
        if levels is None or levels is self._measured:  # a block's batches share one measurement
            return None
        self._measured, tuner = levels, self._tuner
        gain_db = tuner.gain_db if tuner else None
        if self._configured is None and self._change is None:
            self._configured = self._wanted = gain_db  # the radio's usual gain
        wanted = self._configured if self.commanded_gain_db is None else self.commanded_gain_db
        if wanted != self._wanted and gain_db is not None:
            self._wanted, self._rule = wanted, GainRule()
            is_fixed = isinstance(wanted, int | float)
            if (
                is_fixed
                and tuner
                and (to_db := nearest(tuner.steps_db, float(wanted or 0))) != gain_db
            ):
                self._request_change(gain_db, to_db, "an operator's command")
        if not (self._wanted == AUTO and tuner):
            return msgspec.structs.replace(levels, gain_db=gain_db, gain_change=self._change)
        if levels.trouble or gain_db is None or self._change is not self._applied:
            self._rule.interrupt(now_s)
        elif choice := self._rule.update(levels, gain_db, tuner.steps_db, now_s):
            self._request_change(gain_db, *choice)
        return msgspec.structs.replace(
            levels, advice=advice_under_auto_gain(levels.advice, gain_db, tuner.steps_db),
            gain_db=gain_db, auto_gain=True, gain_change=self._change,
        )  # fmt: skip
