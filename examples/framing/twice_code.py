"""Deframe and simulate the framing "twice", whose packet has 16 bytes and is sent twice."""

import numpy as np

from coherer.satellite.deframing import Deframer, Packet, find_sync
from coherer_bench.satellite.encoding import Encoder, with_preamble

SYNC = np.unpackbits(np.frombuffer(bytes.fromhex("b5e2c719"), np.uint8))


def deframe(symbols, mode, effort):
    packets = []
    for sync in sorted(find_sync(symbols.llr, SYNC, 4.9)):
        bits = sync.sign * symbols.llr[sync.first + 32 :][:256] > 0
        if len(bits) == 256 and bits.any() and (bits[:128] == bits[128:]).all():
            data = np.packbits(bits[:128]).tobytes()
            packets.append(Packet(data, sync.first, sync.first + 288, 0, mode))
    return packets


def encode(data, mode, lead_bits, rng):
    return with_preamble(np.append(SYNC, np.unpackbits(np.frombuffer(2 * data, "u1"))), lead_bits)


DEFRAMER = Deframer(deframe, recognise=deframe, false_packet_chance=2.0**-128)
ENCODER = Encoder(encode, example=lambda mode, rng: rng.bytes(16))
