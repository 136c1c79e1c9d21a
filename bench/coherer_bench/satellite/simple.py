"""Turn a packet's bytes into channel bits, in HADES and in each framing with a `Layout`."""

import numpy as np

from coherer_bench.satellite import encoding
from coherer_bench.satellite.encoding import Encoder
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import HADES_SIZES
from coherer_dsp.satellite.layouts import CRCS, Crc, Layout


def crc_of(data: bytes, crc: Crc) -> int:
    register = crc.init
    for bit in _unpack(data, crc.reflected).tolist():
        feedback = register >> crc.width - 1 ^ bit
        register = register % (1 << crc.width - 1) << 1 ^ crc.poly * feedback
    if crc.reflected:
        register = int(f"{register:0{crc.width}b}"[::-1], 2)
    return register ^ crc.xor_out


def _unpack(data: bytes, lsb_first: bool = False) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little" if lsb_first else "big")


def _whitening(layout: Layout, count: int) -> Array:
    """Return the bits that are added to `count` bytes, in the order in which they are sent."""
    if layout.scrambler == "ccsds":
        return _unpack(encoding.randomise(bytes(count)))
    register, bits = layout.pn9_seed * layout.scrambler.startswith("pn9"), []
    for _ in range(8 * count):
        bits.append(register & 1)
        register = register >> 1 | ((register ^ register >> 5) & 1) << 8
    if layout.scrambler == "pn9":
        return _unpack(np.packbits(bits, bitorder="little").tobytes(), layout.lsb_first)
    return np.array(bits, np.uint8)


def _with_header(data: bytes, layout: Layout, rng: np.random.Generator) -> bytes:
    """Return the block's bytes before its CRC."""
    value, sizes = 0, layout.block_sizes
    if layout.length == "byte":
        if not layout.keep_header:
            count = (len(data) - layout.length_offset) % 256
            data = rng.bytes(layout.header) + bytes([count]) + data
        value = int.from_bytes(data[layout.header :][:1])
    if sizes[value] != len(data) + layout.crc_bytes + layout.parity_bytes:
        raise ValueError(f"the packet's length does not fit the framing {layout.name}")
    return data


def _send(block: bytes, layout: Layout, lead_bits: int, rng: np.random.Generator) -> Array:
    if layout.crc:
        crc = crc_of(block[layout.crc_skip :], layout.crc)
        block += crc.to_bytes(layout.crc_bytes, layout.crc_byte_order)
    if layout.parity_bytes:
        block = encoding.reed_solomon(block)
    body = _unpack(block, layout.lsb_first) ^ _whitening(layout, len(block))
    bits = encoding.with_preamble(np.append(_unpack(bytes.fromhex(layout.sync)), body), lead_bits)
    if layout.precoding != "none":
        bits = np.cumsum(bits ^ (layout.precoding == "nrzi")) % 2
    return encoding.g3ruh(bits, rng) if layout.scrambler == "g3ruh" else bits


def _encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    layout = mode.layout
    assert layout is not None
    return _send(_with_header(data, layout, rng), layout, lead_bits, rng)


def _example(mode: Mode, rng: np.random.Generator) -> bytes:
    layout = mode.layout
    assert layout is not None
    if layout.length != "byte":
        return rng.bytes(layout.length)
    valid = np.flatnonzero(layout.block_sizes)
    wanted = rng.integers(*encoding.PAYLOAD_BYTES) - layout.length_offset
    count = int(np.clip(wanted, valid[0], valid[-1]))
    header = rng.bytes(layout.header) + bytes([count]) if layout.keep_header else b""
    return header + rng.bytes(count + layout.length_offset)


def _encode_hades(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    if not data or HADES_SIZES[mode.framing].get(data[0] >> 4) != len(data) + 2:
        raise ValueError("the packet's length is not that of its type")
    bits, register = _unpack(data), 1 << 16
    for n in range(8, len(bits)):
        if n % 8 < 7:
            bits[n] ^= (register >> 16 ^ register >> 11) & 1
            register = register % (1 << 16) << 1 | int(bits[n])
    layout = Layout("hades", "bf35", len(data), CRCS["ccitt-false"])
    return _send(np.packbits(bits).tobytes(), layout, lead_bits, rng)


def _hades_example(mode: Mode, rng: np.random.Generator) -> bytes:
    sizes = HADES_SIZES[mode.framing]
    kind = int(
        rng.choice([kind for kind, size in sizes.items() if size < encoding.PAYLOAD_BYTES[1]])
    )
    return bytes([kind << 4 | int(rng.integers(16))]) + rng.bytes(sizes[kind] - 3)


ENCODER, HADES = Encoder(_encode, _example), Encoder(_encode_hades, _hades_example)
