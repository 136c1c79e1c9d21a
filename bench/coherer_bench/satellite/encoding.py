"""Turn a packet's bytes into channel bits, in each framing.

This module shares no code with the decoder, so that a mistake in either shows in the tests.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode

TAIL_BITS = 48
PAYLOAD_BYTES = 24, 72  # the range of a simulated payload's length, where a framing has room
# An AX.25 UI frame's header, from N0CALL to CQ.
AX25_HEADER = bytes(2 * c for c in b"CQ    0N0CALL") + b"\x61\x03\xf0"
FLAG = [0, 1, 1, 1, 1, 1, 1, 0]
AX100_SYNC, U482C_SYNC, CCSDS_SYNC = map(bytes.fromhex, ["930b51de", "c3aa6655", "1acffc1d"])
U482C_CONVOLUTIONAL, U482C_RANDOMISED, U482C_REED_SOLOMON = 0x100, 0x200, 0x400
GOLAY_CHECKS = (0x8ED, 0x1DB, 0x3B5, 0x769, 0xED1, 0xDA3, 0xB47, 0x68F, 0xD1D, 0xA3B, 0x477, 0xFFE)
# For each of a bit's two symbols: its taps from the newest bit on, and whether it is inverted.
CONVENTIONS = {
    "CCSDS": (("1111001", 0), ("1011011", 1)),
    "NASA-DSN": (("1011011", 1), ("1111001", 0)),
    "CCSDS uninverted": (("1111001", 0), ("1011011", 0)),
    "NASA-DSN uninverted": (("1011011", 0), ("1111001", 0)),
}


def random_payload(mode: Mode, rng: np.random.Generator) -> bytes:
    return rng.bytes(int(rng.integers(*PAYLOAD_BYTES)))


def random_frame(mode: Mode, rng: np.random.Generator) -> bytes:
    return rng.bytes(mode.frame_size)


def random_ax25(mode: Mode, rng: np.random.Generator) -> bytes:
    return AX25_HEADER + random_payload(mode, rng)


Encode = Callable[[bytes, Mode, int, np.random.Generator], Array]


class Encoder(NamedTuple):
    """A framing's simulator."""

    encode: Encode  # It does the work of this module's `encode`.
    # It returns a random packet that the framing can carry, as the decoder gives it.
    example: Callable[[Mode, np.random.Generator], bytes] = random_payload


def _bits(data: bytes) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8))


def _alternating(count: int) -> Array:
    return np.arange(count, 0, -1) % 2 ^ 1


def with_preamble(bits: Array, lead_bits: int) -> Array:
    """Return a packet's bits with alternating bits before and after them."""
    return np.concatenate([_alternating(lead_bits), bits, _alternating(TAIL_BITS)])


def hdlc(frames: list[bytes], lead_flags: int, tail_flags: int) -> Array:
    """Return the NRZI levels of HDLC frames that have one flag between them."""
    bits = FLAG * (lead_flags - 1)
    for frame in frames:
        body, register, ones = [byte >> n & 1 for byte in frame for n in range(8)], 0xFFFF, 0
        for bit in body:
            register = register >> 1 ^ 0x8408 * ((register ^ bit) & 1)
        bits += FLAG
        for bit in body + [~register >> n & 1 for n in range(16)]:
            ones = ones + 1 if bit else 0
            bits += [bit, 0] if ones == 5 else [bit]
            ones %= 5
    return np.cumsum(1 - np.array(bits + FLAG * tail_flags)) % 2


def g3ruh(bits: Array, rng: np.random.Generator) -> Array:
    sent = rng.integers(2, size=17).tolist()
    for bit in bits.tolist():
        sent.append(bit ^ sent[-12] ^ sent[-17])
    return np.array(sent[17:])


def randomise(data: bytes) -> bytes:
    register, sequence = 0xFF, []
    for _ in range(8 * len(data)):
        sequence.append(register & 1)
        register = register >> 1 | ((register & 0b10101001).bit_count() & 1) << 7
    return np.packbits(_bits(data) ^ np.array(sequence, np.uint8)).tobytes()


def _multiply(a: int, b: int) -> int:
    """Return the product of two elements of CCSDS's field GF(2^8)."""
    product = 0
    for n in reversed(range(8)):
        product = product << 1 ^ 0x187 * (product >> 7) ^ a * (b >> n & 1)
    return product


def _alpha(exponent: int) -> int:
    return functools.reduce(_multiply, [2] * (exponent % 255), 1)


def _trace(element: int) -> int:
    total = 0
    for _ in range(8):
        total, element = total ^ element, _multiply(element, element)
    return total


@functools.cache
def _generator_multiples() -> list[int]:
    """Return each byte times the generator without its leading term, as a number of 32 bytes."""
    generator = [1]
    for root in (_alpha(11 * j) for j in range(112, 144)):
        pairs = zip([*generator, 0], [0, *generator], strict=True)
        generator = [high ^ _multiply(low, root) for high, low in pairs]
    return [
        int.from_bytes(bytes(_multiply(n, g) for g in generator[1:]), "big") for n in range(256)
    ]


@functools.cache
def _to_dual() -> bytes:
    """Return the conversion to Berlekamp's dual basis.

    Bit k from the top is the trace of the element times alpha^117k.
    """
    basis = [_alpha(117 * k) for k in range(8)]
    return bytes(
        sum(_trace(_multiply(n, b)) << 7 - k for k, b in enumerate(basis)) for n in range(256)
    )


def reed_solomon(data: bytes, dual_basis: bool = False, interleaving: int = 1) -> bytes:
    """Return the data followed by its parity."""
    if len(data) % interleaving or len(data) > 223 * interleaving:
        raise ValueError(f"{len(data)} bytes do not fit {interleaving} Reed-Solomon codewords")
    written = _to_dual() if dual_basis else bytes(range(256))
    parity = bytearray(32 * interleaving)
    for n in range(interleaving):
        register = 0
        for byte in data[n::interleaving]:
            feedback = written.index(byte) ^ register >> 248
            register = register % (1 << 248) << 8 ^ _generator_multiples()[feedback]
        parity[n::interleaving] = register.to_bytes(32, "big").translate(written)
    return data + parity


def golay(word: int) -> bytes:
    parity = "".join(str((check & word).bit_count() % 2) for check in GOLAY_CHECKS)
    return (int(parity, 2) << 12 | word).to_bytes(3, "big")


def convolve(bits: Array, convention: str) -> Array:
    streams = [
        (np.convolve(bits, [int(tap) for tap in taps])[: len(bits)] + inverted) % 2
        for taps, inverted in CONVENTIONS[convention]
    ]
    return np.column_stack(streams).ravel()


def u482c(data: bytes, flags: int = U482C_RANDOMISED | U482C_REED_SOLOMON) -> bytes:
    """Return a U482C packet's bytes, starting with the sync word."""
    body = reed_solomon(data) if flags & U482C_REED_SOLOMON else data
    if flags & U482C_RANDOMISED:
        body = randomise(body)
    if flags & U482C_CONVOLUTIONAL:
        body = np.packbits(convolve(_bits(body + b"\0"), "NASA-DSN uninverted")).tobytes()
    if len(body) > 255:
        raise ValueError(f"{len(data)} bytes do not fit a U482C frame")
    return U482C_SYNC + golay(flags | len(body)) + body


def _ccsds(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    """Return the bits of a frame, with random bits before and after."""
    if len(data) != mode.frame_size:
        raise ValueError(f"a frame has {len(data)} bytes, and its mode {mode.frame_size}")
    block = reed_solomon(data, mode.dual_basis, mode.interleaving)
    frame = _bits(CCSDS_SYNC + (randomise(block) if mode.randomised else block))
    bits = np.concatenate([rng.integers(2, size=lead_bits), frame, rng.integers(2, size=TAIL_BITS)])
    return np.cumsum(bits) % 2 if mode.differential else bits


def _concatenated(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    return convolve(_ccsds(data, mode, lead_bits // 2, rng), mode.convolutional)


def _ax25(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    return hdlc([data], max(lead_bits // 8, 1), TAIL_BITS // 8)


def _ax100_rs(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    block = reed_solomon(data)
    return with_preamble(_bits(AX100_SYNC + bytes([len(block) + 1]) + block), lead_bits)


def _ax100_golay(
    data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator, sync: bytes = AX100_SYNC
) -> Array:
    block = reed_solomon(data)
    packet = sync + golay(len(block)) + (randomise(block) if mode.randomised else block)
    return with_preamble(_bits(packet), lead_bits)


def _u482c(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    return with_preamble(_bits(u482c(data)), lead_bits)


def _scrambled(inner: Encode) -> Encode:
    return lambda data, mode, lead_bits, rng: g3ruh(inner(data, mode, lead_bits, rng), rng)


AX25, AX25_G3RUH = Encoder(_ax25, random_ax25), Encoder(_scrambled(_ax25), random_ax25)
AX100_RS, AX100_GOLAY, U482C = map(Encoder, (_scrambled(_ax100_rs), _ax100_golay, _u482c))
FORESAIL = Encoder(functools.partial(_ax100_golay, sync=CCSDS_SYNC))
CCSDS_RS, CCSDS_CONCATENATED = Encoder(_ccsds, random_frame), Encoder(_concatenated, random_frame)


def encoder_of(mode: Mode) -> Encoder:
    if not mode.declaration.encoder:
        raise InputError(f"{mode.declaration.title} has no simulator; use a recording")
    encoder: Encoder = pkgutil.resolve_name(mode.declaration.encoder)
    return encoder


def encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    """Return a burst's channel bits: about `lead_bits` of preamble, the packet and a short tail.

    Raise ValueError if the data does not fit the framing.
    """
    return encoder_of(mode).encode(data, mode, lead_bits, rng).astype(np.uint8)
