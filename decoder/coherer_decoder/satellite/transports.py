"""Take packets out of the KISS streams that run through some satellites' frames.

Here a *link frame* is a framing's checked bytes, and a *piece* is its part of one stream. Frame
ends, FEND, divide a piece:

    head FEND packet FEND packet FEND tail

A tail and the next piece's head are one packet only if no link frame is missing between them.
Pieces are kept in the order in which they were sent, so they may be decoded in any order.
"""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.messages import CLOCK_HZ
from coherer_decoder.satellite.csp import passes_crc
from coherer_dsp.satellite.contents import Contents, Transport
from coherer_dsp.satellite.downlink import ListedSatellite, Mode

FEND, FESC = b"\xc0", b"\xdb"
ESCAPES = {b"\xdc": FEND, b"\xdd": FESC}
KEPT_PIECES = 512  # of each stream. More let a link frame come later from the spill.
MAX_PACKET_PIECES = 32  # This bounds a packet's length, and the search for its ends.
SHORTEST_FRAME_SYMBOLS = 100  # No framing has a link frame that fits in a shorter pause.
SLACK_SYMBOLS = 16  # by which the measured start or end of a link frame may be off
MAX_PAUSE_NS = 30 * 10**9  # Pieces that are further apart are never joined.
COUNT_BYTE, COUNTS = 3, 256  # the place and the period of a TM frame's virtual channel count


class LinkFrame(NamedTuple):
    """A link frame as it was received, with its message's times."""

    captured_ns: int
    clock: int
    data: bytes
    corrected_bits: int


class Piece(NamedTuple):
    """A link frame's part of a stream."""

    frame: LinkFrame
    symbols: float  # the link frame's length on the air
    parts: list[bytes]  # the bytes before, between and after the FENDs
    given_ends: set[int]  # has 0 or -1 once the head or the tail has been given in a packet


def _unescaped(part: bytes) -> bytes | None:
    """Return the bytes that a part stands for, or None if it has an escape that KISS lacks."""
    first, *others = part.split(FESC)
    if any(other[:1] not in ESCAPES for other in others):
        return None
    return first + b"".join(ESCAPES[other[:1]] + other[1:] for other in others)


class Stream:
    """The latest pieces of one KISS stream."""

    def __init__(self, transport: Transport, mode: Mode) -> None:
        self._transport, self._ticks_per_symbol = transport, CLOCK_HZ / mode.baud
        self._has_fixed_size = "frame_size" in mode.declaration.options
        self._pieces: list[Piece] = []

    def _insert(self, piece: Piece) -> int:
        """Keep a piece, in place of an earlier decoding of it, and return its index."""
        pieces, frame = self._pieces, piece.frame
        at = bisect.bisect(pieces, frame.captured_ns, key=lambda each: each.frame.captured_ns)
        if len(pieces) >= KEPT_PIECES:  # A late piece needs its neighbours, so the far end goes.
            drops_first = at > len(pieces) // 2
            del pieces[0 if drops_first else -1]
            at -= drops_first
        for near in range(max(at - 1, 0), min(at + 1, len(pieces))):
            other = pieces[near].frame
            is_near = abs(other.clock - frame.clock) < SLACK_SYMBOLS * self._ticks_per_symbol
            if is_near and other.data == frame.data:
                pieces[near] = piece
                return near
        pieces.insert(at, piece)
        return at

    def _follows(self, before: Piece, after: Piece) -> bool:
        """Return whether it is certain that no link frame was sent between two pieces."""
        first, second = before.frame, after.frame
        pause = (second.clock - first.clock) / self._ticks_per_symbol - before.symbols
        if pause < -before.symbols / 2 or second.captured_ns - first.captured_ns > MAX_PAUSE_NS:
            return False
        shortest = before.symbols if self._has_fixed_size else SHORTEST_FRAME_SYMBOLS
        if self._transport.virtual_channels is not None:
            step = (second.data[COUNT_BYTE] - first.data[COUNT_BYTE]) % COUNTS
            if step:  # Some satellites do not count.
                return step == 1 and pause < (COUNTS - 1) * shortest
        return pause < shortest - 2 * SLACK_SYMBOLS

    def _packet(self, part: bytes, is_certain: bool) -> bytes | None:
        """Return the packet in the bytes between two FENDs. A doubtful one must pass a CRC."""
        data = _unescaped(part)
        if data and self._transport.has_control_byte:
            data = None if data[0] & 0x0F else data[1:]  # The other commands are not data.
        return data if data and (is_certain or passes_crc(data, self._transport.csp)) else None

    def _reach(self, at: int, step: int) -> int | None:
        """Return the index of the nearest piece with a FEND, before or after the piece `at`."""
        others = range(at + step, at + step * MAX_PACKET_PIECES, step)
        kept = (n for n in others if 0 <= n < len(self._pieces))
        return next((n for n in kept if len(self._pieces[n].parts) > 1), None)

    def _spanning(self, first: int | None, last: int | None) -> Iterator[tuple[bytes, list[Piece]]]:
        """Yield the packet that runs from one piece's tail to another's head, if there is one."""
        if first is None or last is None:
            return
        run = self._pieces[first : last + 1]
        parts = [run[0].parts[-1], *(piece.parts[0] for piece in run[1:])]
        is_certain = all(itertools.starmap(self._follows, itertools.pairwise(run)))
        if (parts[0] and -1 in run[0].given_ends) or (parts[-1] and 0 in run[-1].given_ends):
            return
        if packet := self._packet(b"".join(parts), is_certain):
            run[0].given_ends.update([-1] if parts[0] else [])
            run[-1].given_ends.update([0] if parts[-1] else [])
            yield packet, run if parts[0] else run[1:]

    def add(self, frame: LinkFrame, symbols: float) -> Iterator[tuple[bytes, list[Piece]]]:
        """Yield each packet that a link frame completes, with the pieces that carried it."""
        piece = Piece(frame, symbols, frame.data[self._transport.header_bytes :].split(FEND), set())
        at = self._insert(piece)
        before, after = self._reach(at, -1), self._reach(at, 1)
        if len(piece.parts) == 1:
            yield from self._spanning(before, after)
            return
        yield from self._spanning(before, at)
        packets = (self._packet(part, True) for part in piece.parts[1:-1])
        yield from ((packet, [piece]) for packet in packets if packet)
        yield from self._spanning(at, after)


class Unpacker:
    """Replaces the listed satellites' link frames with the packets that they carry."""

    def __init__(self, satellites: Mapping[str, ListedSatellite]) -> None:
        self._satellites = satellites
        self._streams: dict[tuple[object, ...], Stream] = {}

    def unpack(self, messages: Array) -> Array:
        """Return the packets, in order of capture, for messages that each hold a link frame."""
        if not (self._satellites and len(messages)):
            return messages
        rows = [
            (n, fields) for n, message in enumerate(messages) for fields in self._packets(message)
        ]
        packets = messages[[n for n, _ in rows]]
        for packet, (_, fields) in zip(packets, rows, strict=True):
            for name, value in fields.items():
                packet[name] = value
        return packets[np.argsort(packets["captured_ns"], kind="stable")]

    def _packets(self, message: Any) -> Iterator[dict[str, object]]:
        """Yield, for each packet that a link frame completes, the message's fields that differ."""
        name, mode, data = message["name"], message["mode"], message["payload"]
        listed = self._satellites.get(name, ListedSatellite())
        frequency_hz, contents = listed.sending(mode, message["frequency_hz"]) or (0, Contents())
        if contents.is_packet:
            yield {"csp": contents.csp}
        for transport in contents.transports:
            if len(data) <= transport.header_bytes:
                continue
            channel = None if transport.virtual_channels is None else data[1] >> 1 & 7
            if channel is not None and channel not in (transport.virtual_channels or ()):
                continue
            key = name, frequency_hz, mode, transport, channel
            stream = self._streams.setdefault(key, Stream(transport, mode))
            for packet, pieces in stream.add(own_link_frame(message), float(message["symbols"])):
                frames = [piece.frame for piece in pieces]
                yield {
                    "payload": packet, "length": len(packet), "csp": transport.csp,
                    "captured_ns": frames[-1].captured_ns, "clock": frames[-1].clock,
                    "corrected": sum(frame.corrected_bits for frame in frames),
                    "link_frames": frames,
                }  # fmt: skip


def own_link_frame(message: Any) -> LinkFrame:
    """Return the link frame of a message that holds a whole one."""
    times = int(message["captured_ns"]), int(message["clock"])
    return LinkFrame(*times, message["payload"], int(message["corrected"]))
