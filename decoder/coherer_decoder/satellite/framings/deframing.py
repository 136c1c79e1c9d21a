"""Find packets in channel symbols, with the deframers that the table of framings names."""

import functools
import logging
import pkgutil
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from coherer_decoder.satellite.framings import sync_words
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.cutting import needs_stitching
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import BUILT_IN, framings
from coherer_dsp.satellite.layouts import Layout

log = logging.getLogger(__name__)

# With a larger LLR, one symbol could outweigh a known bit, or a sum could overflow.
MAX_LLR = 60.0
USUAL_BAUD_TOLERANCE = 0.05
_NOTHING = Deframer(lambda *_: [], lambda *_: [], 0.0)


def bounded(symbols: Symbols) -> Symbols:
    """Return the symbols with finite LLRs. Large LLRs are compressed, which keeps their order."""
    llr = np.clip(symbols.llr, -1e9, 1e9).astype(np.float32, copy=False)
    llr[np.isnan(llr)] = 0
    sizes = np.abs(llr)
    large = sizes > MAX_LLR / 2
    llr[large] *= MAX_LLR / (sizes[large] + MAX_LLR / 2)
    costs = np.fmax(np.fmin(symbols.error_costs, MAX_LLR), 0).astype(np.float32, copy=False)
    return symbols._replace(llr=llr, error_costs=costs)


@functools.cache
def load_deframer(reference: str) -> Deframer:
    """Return a deframer. A plug-in's broken one gives no packets, and the others still work."""
    try:
        if not isinstance(deframer := pkgutil.resolve_name(reference), Deframer):
            raise TypeError("it is not a Deframer")
    except Exception as error:
        if any(framing.deframer == reference for framing in BUILT_IN):
            raise
        log.warning("cannot load the deframer %s: %s: %s", reference, type(error).__name__, error)
        return _NOTHING
    return deframer


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    """Return the packets in the symbols, in the order in which they were sent."""
    return load_deframer(mode.declaration.deframer).deframe(bounded(symbols), mode, effort)


def _doubt(packet: Packet) -> tuple[bool, ...]:
    """Return a key that puts the likeliest of the framings that accept one packet first."""
    mode, framing = packet.mode, packet.mode.declaration
    is_unusual = abs(framing.usual_baud / mode.baud - 1) > USUAL_BAUD_TOLERANCE
    return framing.check == "crc16", packet.corrected_bits > 0, not mode.described, is_unusual


def _likeliest(packets: list[Packet]) -> list[Packet]:
    """Drop each packet that has only a CRC, if a likelier framing has a packet at its sync word."""
    kept: list[Packet] = []
    for packet in sorted(packets, key=_doubt):
        if packet.mode.declaration.check == "code" or all(p.first != packet.first for p in kept):
            kept.append(packet)
    return kept


def sought_modes(waveform: Mode, described: Sequence[Layout] = ()) -> list[Mode]:
    """Return the waveform with each framing that is sought in it when no mode is given."""
    plain = waveform.waveform
    return [
        replace(plain, framing=framing.name, **framing.defaults)
        for framing in framings(described).values()
        if waveform.modulation in framing.modulations
    ]


def recognise(
    symbols: Symbols, waveform: Mode, effort: str, described: Sequence[Layout] = (),
    only_stitched: bool = False,
) -> list[Packet]:  # fmt: skip
    """Return the packets of any framing, each with its mode. The waveform's framing is ignored."""
    symbols, packets = bounded(symbols), []
    for mode in sought_modes(waveform, described):
        if not only_stitched or needs_stitching(mode):
            packets += load_deframer(mode.declaration.deframer).recognise(symbols, mode, effort)
    return sorted(_likeliest(packets), key=lambda packet: packet.first)


def warm_up() -> None:
    """Load every deframer, with the kernels that noise alone may never reach."""
    sync_words.find(np.zeros(1), np.zeros(1))
    for load in dict.fromkeys(load_deframer(f.deframer).warm_up for f in framings().values()):
        load()
