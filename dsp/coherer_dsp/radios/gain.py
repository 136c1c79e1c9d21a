"""A live radio's gain: what it is, and with `auto`, what it should become.

The radio's thread calls `open` and `apply`, and the DSP stage's calls `observe`. Each reads only
values that the other replaces whole.
"""

import contextlib
import dataclasses
import logging
import time
from pathlib import Path

import msgspec

from coherer_core.uplink.status import GainChange, Radio
from coherer_dsp.frontend.levels import under_auto_gain
from coherer_dsp.radios.drivers import open_radio
from coherer_dsp.radios.gain_rule import GainRule, nearest
from coherer_dsp.radios.tuning import AUTO, Device, Tuner, Tuning

log = logging.getLogger(__name__)


class GainControl:
    """`saved` keeps the latest change, for a stage that is restarted."""

    def __init__(self, tuning: Tuning, saved: Path) -> None:
        self._tuning, self._saved, self._rule = tuning, saved, GainRule()
        self.commanded: float | str | None = None  # by an operator, in place of the settings' gain
        self._own: float | str | None = tuning.controls.gain_db
        self._wanted: float | str | None = self._own
        self._tuner: Tuner | None = None
        self._measured: Radio | None = None
        self._change: GainChange | None = None
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._change = msgspec.json.decode(saved.read_bytes(), type=GainChange)
        self._applied = self._change

    def open(self) -> Device:
        tuning, self._applied = self._tuning, self._change
        if self._applied:
            controls = msgspec.structs.replace(tuning.controls, gain_db=self._applied.to_db)
            tuning = dataclasses.replace(tuning, controls=controls)
        radio = open_radio(tuning)
        self._tuner = radio if isinstance(radio, Tuner) else None
        return radio

    def apply(self) -> Tuner | None:
        """Set a gain that has been chosen since the last call, and return the radio if so."""
        if (change := self._change) is self._applied or not (change and self._tuner):
            return None
        self._tuner.set_gain(change.to_db)
        self._applied = change
        return self._tuner

    def _choose(self, from_db: float, to_db: float, reason: str) -> None:
        self._change = GainChange(time.time_ns(), from_db, to_db, reason)
        log.info("%s", self._change.text)
        with contextlib.suppress(OSError):
            self._saved.write_bytes(msgspec.json.encode(self._change))

    def observe(self, levels: Radio | None, now_s: float) -> Radio | None:
        """Follow the levels, and add the gain to them."""
        if levels is None or levels is self._measured:  # each batch of a block has them
            return None
        self._measured, tuner = levels, self._tuner
        gain_db = tuner.gain_db if tuner else None
        if self._own is None and self._change is None:
            self._own = self._wanted = gain_db  # the radio's usual gain
        wanted = self._own if self.commanded is None else self.commanded
        if wanted != self._wanted and gain_db is not None:
            self._wanted, self._rule = wanted, GainRule()
            is_fixed = isinstance(wanted, int | float)
            if (
                is_fixed
                and tuner
                and (to_db := nearest(tuner.steps_db, float(wanted or 0))) != gain_db
            ):
                self._choose(gain_db, to_db, "an operator's command")
        if not (self._wanted == AUTO and tuner):
            return msgspec.structs.replace(levels, gain_db=gain_db, gain_change=self._change)
        if levels.trouble or gain_db is None or self._change is not self._applied:
            self._rule.interrupt(now_s)
        elif choice := self._rule.update(levels, gain_db, tuner.steps_db, now_s):
            self._choose(gain_db, *choice)
        return msgspec.structs.replace(
            levels, advice=under_auto_gain(levels.advice, gain_db, tuner.steps_db),
            gain_db=gain_db, auto_gain=True, gain_change=self._change,
        )  # fmt: skip
