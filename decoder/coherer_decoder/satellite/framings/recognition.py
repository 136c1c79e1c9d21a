"""Identify an unknown framing, by finding its packets in channel symbols.

A sync word's form on the air gives the framing, and for CCSDS the convolutional convention and the
precoding. The Reed-Solomon code gives the other options, since only the right layout is near a
codeword.
"""

import itertools
from collections.abc import Iterator
from typing import get_args

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import reed_solomon
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY
from coherer_decoder.satellite.framings import ax25, ccsds, codeblocks, gomspace
from coherer_decoder.satellite.framings.deframing import bounded
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_dsp.satellite.downlink import SYNC_BITS, Convolutional, Mode

# This is added to a sync word's threshold. Noise then passes in about one place of 10 million.
SYNC_MARGIN = 0.7
DEPTHS = (1, 5, 4, 2, 3, 8)  # the interleaving depths that CCSDS allows, the commonest first
# The sync words that are tried for each form of CCSDS. Each costs a search of all the layouts.
MAX_SYNCS = {"fast": 1, "balanced": 2, "max": 4}
# The most errors in a codeword of unknown length. A wrong length shows so few once in 2^32 times.
MAX_ERRORS = 14
# Lengths are first tried this far apart. Each byte too many or too few counts as an error.
LENGTH_STEP = {"fast": 8, "balanced": 4, "max": 2}
# Data is taken to be unrandomised if its bytes then coincide this many times more often. Random
# data gives a ratio near 1.
MIN_COINCIDENCE_RATIO = 1.5


def _coincidences(data: Array) -> int:
    return int(np.square(np.bincount(data)).sum())


def _seems_unrandomised(data: Array) -> bool:
    """Return whether data that was derandomised seems not to have been randomised at all.

    The randomiser's sequence is a codeword, so a codeword of full length decodes either way.
    Telemetry repeats bytes, which shows the right way. Data that looks random is taken to be
    randomised.
    """
    return _coincidences(codeblocks.randomise(data, True)) > MIN_COINCIDENCE_RATIO * _coincidences(
        data
    )


def _ax100_golay(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    packets = []
    for packet in gomspace.deframe(symbols, mode, effort, SYNC_MARGIN):
        data = np.frombuffer(packet.data, np.uint8)
        if len(data) < LENGTH - PARITY or not _seems_unrandomised(data):
            packets.append(packet)
    return packets or gomspace.deframe(
        symbols, replace(mode, randomised=False), effort, SYNC_MARGIN
    )


def _codeword_length(stream: Array, effort: str) -> int | None:
    """Return the length of the codeword that starts the stream, or None if that is in doubt."""
    step = LENGTH_STEP[effort]
    # A run of any one byte is near a codeword, so it is no evidence.
    changes = np.cumsum(np.diff(stream, prepend=0) != 0)
    lengths = np.arange(len(stream), PARITY, -step)
    lengths = lengths[changes[lengths - 1] > 2 * MAX_ERRORS + 1]
    if (
        len(lengths) == 0
        or (errors := reed_solomon.errors_by_length(stream, lengths)).min() > MAX_ERRORS
    ):
        return None
    word = np.pad(stream[: lengths[errors.argmin()]], (0, LENGTH - lengths[errors.argmin()]))
    found = reed_solomon.error_patterns(reed_solomon.syndromes(word), np.arange(LENGTH), range(1))
    length = max((len(np.trim_zeros(word ^ pattern, "b")) for pattern, *_ in found), default=0)
    # A zero after the codeword may be its last parity byte. A run of zeros is taken for idle fill.
    after = stream[length : length + 2].tolist()
    if after[:1] == [0] and after != [0, 0]:
        return LENGTH if length == LENGTH - 1 else None
    return length if length > PARITY else None


def _layouts(sent: Array, mode: Mode, effort: str) -> Iterator[Mode]:
    """Yield the CCSDS modes in which the bytes after a sync word start with a codeword."""
    plain = codeblocks.randomise(sent, True)
    for depth, randomised, dual_basis in itertools.product(DEPTHS, (True, False), (True, False)):
        stream = (plain if randomised else sent)[::depth][:LENGTH]
        if length := _codeword_length(FROM_DUAL[stream] if dual_basis else stream, effort):
            size = depth * (length - PARITY)
            if length == LENGTH and randomised and _seems_unrandomised(plain[:size]):
                continue
            layout = replace(mode, frame_size=size, interleaving=depth, dual_basis=dual_basis)
            yield replace(layout, randomised=randomised)


def _ccsds(llr: Array, mode: Mode, effort: str) -> list[Packet]:
    for sync in ccsds.find_syncs(llr, mode, SYNC_MARGIN)[: MAX_SYNCS[effort]]:
        bits_left = (len(llr) - sync.first) // ccsds.symbols_per_bit(mode) - SYNC_BITS
        count = min(bits_left // 8, max(DEPTHS) * LENGTH)
        sent = np.packbits(
            ccsds.soft_bits(sync.sign * llr[sync.first :], mode, np.zeros(8 * count)) > 0
        )
        for layout in _layouts(sent, mode, effort):
            if packets := ccsds.deframe(llr, layout, effort):
                return packets
    return []


def _ccsds_forms(mode: Mode) -> Iterator[Mode]:
    """Yield a mode for each form that CCSDS's sync word can have on the air."""
    for differential in (False, True):
        yield replace(mode, framing="ccsds-rs", differential=differential)
        for convention in get_args(Convolutional):
            coded = replace(mode, framing="ccsds-concatenated", convolutional=convention)
            yield replace(coded, differential=differential)


def recognise(symbols: Symbols, waveform: Mode, effort: str) -> list[Packet]:
    """Return the packets of any framing, each with its mode. The waveform's framing is ignored."""
    symbols = bounded(symbols)
    mode = waveform.waveform
    packets = _ax100_golay(symbols, replace(mode, framing="ax100-golay"), effort)
    for other in (replace(mode, framing="ax100-rs"), replace(mode, framing="u482c")):
        packets += gomspace.deframe(symbols, other, effort, SYNC_MARGIN)
    for other in (mode, replace(mode, framing="ax25-g3ruh")):
        packets += ax25.deframe_with_risk(symbols, other, effort)[0]
    for other in _ccsds_forms(mode):
        packets += _ccsds(symbols.llr, other, effort)
    return sorted(packets, key=lambda packet: packet.first)
