"""Receive a span in known modes."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from coherer_decoder.satellite.demodulators import afsk, bpsk, fsk, fsk_audio, line_codes
from coherer_decoder.satellite.framings import deframing
from coherer_decoder.satellite.symbols import Reception, Span, Symbols
from coherer_decoder.satellite.time_scaling import Demodulate, at_any_baud
from coherer_dsp.satellite.downlink import Mode

WARM_UP_SAMPLES = 16_384

# Keyed by the modulation, and by whether the span is audio. Each demodulator yields its attempts,
# the likeliest first.
DEMODULATORS: dict[tuple[str, bool], Demodulate] = {
    ("fsk", False): fsk.demodulate,
    ("fsk", True): fsk_audio.demodulate,
    ("afsk", False): afsk.demodulate,
    ("afsk", True): afsk.demodulate,
    ("bpsk", False): bpsk.demodulate,
    ("bpsk", True): bpsk.demodulate,
}


def _demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    return DEMODULATORS[mode.modulation, span.audio](span, mode, effort)


def demodulate(
    span: Span, mode: Mode, effort: str, made: Iterator[Symbols] | None = None
) -> Iterator[Symbols]:
    """Yield the attempts at a mode. `made` may hold those at its `chip_waveform`."""
    for chips in made or at_any_baud(_demodulate, span, mode.chip_waveform, effort):
        if span.on_symbols:
            span.on_symbols(chips, mode.chip_waveform)
        yield line_codes.decoded(chips, mode)


def overlap(a: Reception, b: Reception) -> bool:
    shared = min(a.end_sample, b.end_sample) - max(a.first_sample, b.first_sample)
    return shared > min(a.end_sample - a.first_sample, b.end_sample - b.first_sample) / 2


def distinct(receptions: Iterable[Reception]) -> list[Reception]:
    """Return one reception for each packet on the air, in order: the least corrected one."""
    kept: list[Reception] = []
    for reception in sorted(receptions, key=lambda r: r.packet.corrected_bits):
        if not any(overlap(reception, other) for other in kept):
            kept.append(reception)
    return sorted(kept, key=lambda r: r.first_sample)


def _by_waveform(modes: Sequence[Mode]) -> Iterable[list[Mode]]:
    """Group the modes that differ only in their framing, so that each is demodulated once."""
    groups: dict[Mode, list[Mode]] = {}
    for mode in modes:
        groups.setdefault(mode.waveform, []).append(mode)
    return groups.values()


def receive(
    span: Span,
    modes: Sequence[Mode],
    effort: str,
    made: dict[Mode, Iterator[Symbols]] | None = None,
) -> list[Reception]:
    """Return a span's packets. Below `max`, a waveform's attempts stop at the first success.

    Attempts are taken out of `made`, by their waveform, in place of making them again.
    """
    found: list[Reception] = []
    for group in _by_waveform(modes):
        attempts = (made or {}).pop(group[0].chip_waveform, None)
        for symbols in demodulate(span, group[0], effort, attempts):
            packets = [
                packet for mode in group for packet in deframing.deframe(symbols, mode, effort)
            ]
            found += [Reception.of(packet, symbols) for packet in packets]
            if packets and all(packet.is_whole for packet in packets) and effort != "max":
                break
    return distinct(found)


def warm_up(audio: bool) -> None:
    """Load every kernel. A little noise reaches all of a demodulator's kernels."""
    deframing.warm_up()
    noise = np.random.default_rng(0).standard_normal(2 * WARM_UP_SAMPLES, np.float32)
    span = Span(noise[:WARM_UP_SAMPLES] if audio else noise.view(np.complex64), 0.0)
    for modulation in ("fsk", "afsk", "bpsk"):
        baud = 1200 if modulation == "afsk" else 9600
        receive(span, [Mode(modulation, baud, "ax25")], "max")
