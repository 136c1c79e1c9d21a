"""Give each SoapySDR radio one gain in dB, which rises with the signal's level.

SoapySDR's own overall gain fills a radio's stages one after another. That suits most radios. Those
for which it does not are known here by the names of their stages.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from coherer_dsp.radios.libraries import hackrf

OVERALL = ""  # in place of a stage's name, for SoapySDR's overall gain
USUAL_SHARE = 0.75  # of an unknown radio's range. The top of the range usually overloads a radio.
FULL_GAIN_DRIVERS = ("rtlsdr", "airspyhf")  # these radios work best at the top of their range
MAX_STEPS = 200
# An Airspy's three stages count in register steps, which are about 2 dB on average.
AIRSPY_STEP_DB, AIRSPY_STEPS, AIRSPY_USUAL_DB = 2, 45, 72
AIRSPY_STAGES = ("LNA", "MIX", "VGA")
# An SDRplay's stages are reductions of gain: IFGR in dB, and RFGR in states of the LNA. The size of
# a state depends on the model and the band, and all states together span about SDRPLAY_LNA_DB.
SDRPLAY_LNA_DB = 60
SDRPLAY_USUAL_IF_DB = 20  # The IF is reduced by this much first, since that costs no sensitivity.


class Span(NamedTuple):
    low: float
    high: float
    step: float = 0.0


class Gains(NamedTuple):
    steps_db: tuple[float, ...]
    usual_db: float
    split: Callable[[float], dict[str, float]]  # gives the value of each stage for a step


def _airspy() -> Gains:
    """Raise the stages in turn. Filling the LNA and the mixer first would starve the converter."""

    def split(gain_db: float) -> dict[str, float]:
        steps, count = round(gain_db / AIRSPY_STEP_DB), len(AIRSPY_STAGES)
        return {name: math.ceil((steps - n) / count) for n, name in enumerate(AIRSPY_STAGES)}

    steps_db = tuple(float(AIRSPY_STEP_DB * n) for n in range(AIRSPY_STEPS + 1))
    return Gains(steps_db, AIRSPY_USUAL_DB, split)


def _sdrplay(if_span: Span, lna_span: Span) -> Gains:
    """Use only the first half of the LNA's states, since some bands lack the last ones."""
    state_db, states = SDRPLAY_LNA_DB // max(lna_span.high, 1), lna_span.high // 2
    top_db = int(if_span.high - if_span.low + states * state_db)

    def split(gain_db: float) -> dict[str, float]:
        reduction_db = top_db - gain_db
        state = min(max((reduction_db - SDRPLAY_USUAL_IF_DB) // state_db, 0), states)
        return {"RFGR": state, "IFGR": if_span.low + reduction_db - state * state_db}

    return Gains(tuple(map(float, range(top_db + 1))), top_db - SDRPLAY_USUAL_IF_DB, split)


def _hackrf(amp_db: float) -> Gains:
    """Leave the amplifier to its own setting. The module's overall gain would switch it."""

    def split(gain_db: float) -> dict[str, float]:
        lna_db, vga_db = hackrf.gains_db(gain_db)
        return {"LNA": lna_db, "VGA": vga_db, "AMP": amp_db}

    return Gains(hackrf.STEPS_DB, hackrf.USUAL_GAIN_DB, split)


def gains_of(driver: str, overall: Span, stages: dict[str, Span], amp: bool) -> Gains:
    """Return a radio's gains, from the ranges that its module gives."""
    if tuple(stages) == AIRSPY_STAGES and overall.high == AIRSPY_STEPS:
        return _airspy()
    if stages.keys() == {"IFGR", "RFGR"}:
        return _sdrplay(stages["IFGR"], stages["RFGR"])
    if driver == "hackrf" and "AMP" in stages:
        return _hackrf(amp * stages["AMP"].high)
    low, width = overall.low, overall.high - overall.low
    if width <= 0:
        return Gains((low,), low, lambda _: {})
    stated = overall.step or min((stage.step for stage in stages.values()), default=0)
    step = max(stated, 1, width / MAX_STEPS)
    steps_db = (*(round(low + n * step, 1) for n in range(math.ceil(width / step))), overall.high)
    share = 1 if driver in FULL_GAIN_DRIVERS else USUAL_SHARE
    return Gains(steps_db, low + share * width, lambda gain_db: {OVERALL: gain_db})
