"""Look again at the strong bursts in which a span's first reception found no packet.

Estimates over a whole span miss four kinds of strong burst: one with little preamble or tail in an
FM receiver's loud noise, one whose data repeats a byte and so shows no baud rate, AFSK on unusual
tones, and one that shares its frame with a burst on another frequency.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from coherer_decoder.satellite.audio_bursts import find_bursts, isolated
from coherer_decoder.satellite.demodulators.tones import measured_waveform
from coherer_decoder.satellite.identification.search import search, try_waveform
from coherer_decoder.satellite.receiver import distinct, receive
from coherer_decoder.satellite.symbols import Reception, Span, Symbols
from coherer_decoder.satellite.time_scaling import bursts_between_pauses
from coherer_dsp.satellite.cutting import joins_bursts
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.mode_names import BELL_202_DEVIATION_HZ

# These waveforms are tried on a burst that shows no baud rate. Only the first few are ever sent
# unscrambled, and a long scrambled burst always shows its rate.
UNSCRAMBLED = (
    Mode("afsk", 1200.0, "ax25", BELL_202_DEVIATION_HZ),
    Mode("fsk", 1200.0, "ax25"),
    Mode("bpsk", 1200.0, "ax25"),
)
SCRAMBLED = tuple(Mode("fsk", baud, "ax25") for baud in (9600.0, 4800.0, 2400.0, 19_200.0))
# A burst is short with fewer symbols than the first, and too short for a packet under the second.
SHORT_SYMBOLS, MIN_SYMBOLS = 1500, 60
RANKED_S = 1.0  # The baud rate of a shorter burst may have been hidden by the noise around it.
# These limit the CPU that speech or Morse code takes: the most bursts that are received again in a
# span, and the most that are searched in vain.
MAX_BURSTS, MAX_FAILURES = 24, 2
NEAR_SAMPLES = 0.2 * RATE_HZ  # Once a mode is known, no other is sought this near to a packet.
SAME_TONE_BAUDS = 0.06  # The detector itself finds tones that are this near.

MeasureTones = Callable[[], Mode | None]


def _same_tones(a: Mode, b: Mode) -> bool:
    deviations_hz = [abs(mode.deviation_hz or BELL_202_DEVIATION_HZ) for mode in (a, b)]
    errors_hz = abs(a.af_carrier_hz - b.af_carrier_hz), abs(deviations_hz[0] - deviations_hz[1])
    return a.modulation == b.modulation and max(errors_hz) <= SAME_TONE_BAUDS * a.baud


def _fitting(modes: Sequence[Mode], burst: Span, most_symbols: float = math.inf) -> list[Mode]:
    return [mode for mode in modes if MIN_SYMBOLS < mode.baud * burst.duration_s < most_symbols]


def _at_measured_tones(
    burst: Span, measure: MeasureTones, modes: Sequence[Mode], effort: str
) -> list[Reception]:
    """Receive a burst in the AFSK modes, with its own tones in place of theirs."""
    modes = [mode for mode in modes if mode.modulation == "afsk"]
    if not (modes and (tones := measure())):
        return []
    given = {
        replace(mode, af_carrier_hz=tones.af_carrier_hz, deviation_hz=tones.deviation_hz): mode
        for mode in modes
        if not _same_tones(mode, tones)
    }
    return [
        r._replace(packet=r.packet._replace(mode=given.get(r.packet.mode, r.packet.mode)))
        for r in receive(burst, list(given), effort)
    ]


def _identified(
    burst: Span, measure: MeasureTones, known: Sequence[Mode], effort: str
) -> list[Reception]:
    """Return the packets of a burst in any mode."""
    if burst.rate_hz != RATE_HZ:  # The downlink's ordinary channel tries the slower waveforms.
        return search(burst, (), "fast")
    waveforms: list[Mode] = []
    if burst.audio:
        if burst.duration_s < RANKED_S and (found := search(burst, (), "fast")):
            return found
        if not known:
            waveforms += _fitting(SCRAMBLED, burst, SHORT_SYMBOLS)
            waveforms += _fitting(UNSCRAMBLED, burst)
    if tones := measure():
        usual = UNSCRAMBLED[0]
        tones = usual if tones.baud == usual.baud and _same_tones(tones, usual) else tones
        waveforms = [tones, *(waveform for waveform in waveforms if waveform != tones)]
    for waveform in waveforms:
        if waveform not in known and (found := try_waveform(burst, waveform, (), effort)):
            return found
    return []


def _shifted(
    on_symbols: Callable[[Symbols, Mode], None], shift: float
) -> Callable[[Symbols, Mode], None]:
    return lambda s, mode: on_symbols(s._replace(positions=s.positions + shift), mode)


def _holds_packet(first: float, end: float, found: Sequence[Reception]) -> bool:
    return any(r.first_sample < end and first < r.end_sample for r in found)


def _moved(heard: Sequence[Reception], shift: float) -> list[Reception]:
    return [
        r._replace(first_sample=r.first_sample + shift, end_sample=r.end_sample + shift)
        for r in heard
    ]


def _each_alone(
    span: Span, found: Sequence[Reception], modes: Sequence[Mode], effort: str
) -> Iterator[Reception]:
    """Yield the packets of the bursts in IQ that share a frame, as their pauses may be fades."""
    joining = [mode for mode in modes if joins_bursts(mode)]
    if span.audio or span.rate_hz != RATE_HZ or not joining:
        return
    slowest = min(joining, key=lambda mode: mode.baud)
    if not _fitting([slowest], span):
        return
    for part, offset_hz in bursts_between_pauses(span, slowest)[:MAX_BURSTS]:
        if not _holds_packet(part.start, part.stop, found):
            burst = Span(span.samples[part], offset_hz)
            yield from _moved(receive(burst, _fitting(modes, burst), effort), part.start)


def _unexplained(span: Span, found: Sequence[Reception]) -> Iterator[tuple[Span, float]]:
    """Yield each burst that holds no packet, with its place. The DSP stage has isolated IQ's."""
    if not span.audio:
        yield from [] if found or span.rate_hz != RATE_HZ else [(span, 0.0)]
        return
    scale = RATE_HZ / span.rate_hz
    for burst in find_bursts(span.samples)[:MAX_BURSTS]:
        if not _holds_packet(scale * burst.start, scale * burst.stop, found):
            samples, start = isolated(span.samples, burst)
            on_symbols = span.on_symbols and _shifted(span.on_symbols, scale * start)
            yield span._replace(samples=samples, on_symbols=on_symbols), scale * start


def _is_stray(burst: Span, shift: float, span: Span, found: Sequence[Reception]) -> bool:
    """Return whether a burst is cut off by the span, or so near a packet as to be its preamble."""
    first, end = shift - NEAR_SAMPLES, shift + burst.duration_s * RATE_HZ + NEAR_SAMPLES
    is_near = _holds_packet(first, end, found)
    return is_near or shift == 0 or end > span.duration_s * RATE_HZ + NEAR_SAMPLES / 2


def second_look(
    span: Span, found: list[Reception], modes: Sequence[Mode], may_search: bool, effort: str
) -> list[Reception]:
    """Return the packets `found` in a span, with those of its other strong bursts."""
    more = [] if may_search else list(_each_alone(span, found, modes, effort))
    failures, effort = 0, "fast" if effort == "fast" else "balanced"
    for burst, shift in _unexplained(span, found):
        known = list(dict.fromkeys([*modes, *(r.packet.mode for r in found + more)]))
        retried = _fitting(known, burst) if len(burst.samples) < len(span.samples) else []
        tones = functools.cache(functools.partial(measured_waveform, burst))
        heard = receive(burst, retried, "fast") or _at_measured_tones(burst, tones, known, effort)
        is_stray = bool(known) and span.audio and _is_stray(burst, shift, span, found + more)
        if may_search and not (heard or is_stray) and failures < MAX_FAILURES:
            heard = _identified(burst, tones, known, effort)
            failures += not heard
        more += _moved(heard, shift)
    return distinct(found + more) if more else found
