"""Deframe the framing of LilacSat-1, BY02 and Taurus-1, which mixes data with Codec2 voice.

    [1acffc1d][13 data][7 voice]  then four times  [17 data][7 voice]

The bytes after the sync word are randomised, and everything is coded differentially and then
convolutionally, as in CCSDS. Frames follow each other with no gap. A packet is a frame's 81 data
bytes.

A frame has no check. It is kept only if the next sync word is in its place, which rules out a slip,
and if the soft bits predict almost no errors.
"""

import functools

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers
from coherer_decoder.satellite.framings import ccsds, codeblocks
from coherer_decoder.satellite.framings.sync_words import Sync
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

FRAME_BYTES, SYNC_BYTES, CHUNK_BYTES, VOICE_BYTES = 120, 4, 24, 7
FRAME_SYMBOLS = 2 * 8 * FRAME_BYTES
IS_DATA = np.arange(SYNC_BYTES, FRAME_BYTES) % CHUNK_BYTES < CHUNK_BYTES - VOICE_BYTES
MAX_EXPECTED_ERRORS = 1e-4
# Noise seldom makes a symbol with a larger LLR wrong. A slip of the carrier does.
MAX_CORRECTED_LLR = 14.0


def _read(llr: Array, mode: Mode, coded: Mode, sync: Sync) -> Packet | None:
    received = sync.sign * llr[sync.first :][: 2 * FRAME_SYMBOLS]
    soft = ccsds.soft_bits(received, coded, np.zeros(8 * len(IS_DATA)))
    sent = np.packbits(soft > 0)
    symbols = ccsds.channel_bits(np.append(ccsds.SYNC, soft > 0), coded)
    compared = received[:FRAME_SYMBOLS][-len(symbols) :]
    corrected = np.abs(compared[(compared > 0) != symbols])
    data = scramblers.derandomise(soft).reshape(-1, 8)[IS_DATA].ravel()
    if (
        np.exp(-np.minimum(np.abs(data), 30)).sum() > MAX_EXPECTED_ERRORS
        or corrected.max(initial=0) > MAX_CORRECTED_LLR
        or codeblocks.is_idle(sent)
    ):
        return None
    end = sync.first + FRAME_SYMBOLS
    return Packet(np.packbits(data > 0).tobytes(), sync.first, end, len(corrected), mode)


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    coded = replace(mode, framing="ccsds-concatenated", differential=True, convolutional="CCSDS")
    syncs = ccsds.find_syncs(symbols.llr, coded)
    firsts = {sync.first for sync in syncs}
    followed = [sync for sync in syncs if sync.first + FRAME_SYMBOLS in firsts]
    read = functools.partial(_read, symbols.llr, mode, coded)
    # Two sync words so far apart are no accident, so failures need no limit.
    return sorted(filter(None, map(read, followed)), key=lambda packet: packet.first)


DEFRAMER = ccsds.CONCATENATED._replace(
    deframe=deframe, recognise=deframe, false_packet_chance=MAX_EXPECTED_ERRORS
)
