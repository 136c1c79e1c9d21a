"""The passes over a batch: a glance at each frame, then a second look where that gave nothing.

Only the passes that run in order write to the address book. The second looks only read it, so
threads can share them, and the messages are the same however many threads there are.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_decoder.modes import addresses
from coherer_decoder.modes.addresses import NONE, RADAR_CODE_MEMORY, AddressBook
from coherer_decoder.modes.cancellation import subtract
from coherer_decoder.modes.correction import correct, cost_of
from coherer_decoder.modes.parity import LONG_BITS, SHORT_BITS, read_field, syndrome
from coherer_decoder.modes.second_look import LONG_CHIPS, demodulate, load_span, start_afresh
from coherer_queues.frames import SOFT_PER_NAT
from coherer_queues.kernels import Array, Record, kernel

RESULT = np.dtype(
    [
        ("shift", "f4"),  # samples from the frame's start to the message's
        ("level", "f4"),
        ("doubt", "f4"),  # of the best soft bits, in nats
        ("target", "u4"),  # with no message: the address that those bits point to
        ("length", "u1"),  # bits, or 0 for no message
        ("corrected", "u1"),
        ("taught", "?"),
        ("bits", "u1", LONG_BITS),
    ],
    align=True,
)
HOPELESS = 100.0  # doubt
GLANCE_SNR_DB = 9.0  # below this, magnitudes time a burst too roughly, if there are samples
NEIGHBOURS = 2  # messages on each side that may overlap a frame
LEAST_CROWD = 4  # known aircraft that a budget always allows for


class Effort(NamedTuple):
    most_words: int  # that one search may try
    rounds: int  # of carrier, timing and bits in a second look
    other_length_below: float  # try both lengths if the first bit is less sure than this
    uncover: bool  # subtract decoded messages from the frames that they overlap, and look again


@kernel
def crowd_at(book: AddressBook, now_ns: int) -> float:
    return math.log(max(addresses.count_known(book, now_ns), LEAST_CROWD))


@kernel
def load_soft(stored: Array, llr: Array) -> None:
    for b in range(len(llr)):
        llr[b] = np.float32(stored[b]) * np.float32(1 / SOFT_PER_NAT)


@kernel
def settle(
    llr: Array,
    book: AddressBook,
    now_ns: int,
    crowd: float,
    most_words: int,
    search: Record,
    result: Record,
) -> bool:
    """Search the soft bits, and put what comes of it in `result`."""
    found = correct(llr, book, now_ns, crowd, most_words, search)
    hard = search.hard[: len(llr)]
    doubt = cost_of(hard, search, 0, len(llr))
    bits = search.bits[: len(llr)] if found else hard
    df = read_field(bits, 0, 5)
    if found or (
        doubt < result.doubt
        and df in (0, 4, 5, 16, 20, 21)
        and (df >= 16) == (len(llr) == LONG_BITS)
    ):
        result.doubt = doubt
        result.target = read_field(bits, 8, 24) if df in (11, 17, 18) else syndrome(bits)
    if found:
        corrected = 0
        for b in range(len(llr)):
            result.bits[b] = bits[b]
            corrected += bits[b] != hard[b]
        result.length, result.corrected = len(llr), corrected
    return found


@kernel
def teach(book: AddressBook, result: Record, now_ns: int) -> None:
    """Let the book learn from a message. A new DF17 is corrected only at odds of 100,000 to 1."""
    bits = result.bits[: result.length]
    df = read_field(bits, 0, 5)
    proof = 2 if df == 17 else 0
    if df == 11:
        code = syndrome(bits)
        if result.corrected == 0:
            proof = 2 if code == 0 else 1
        if result.doubt < 0.1:
            book.radar_codes[code] = min(book.radar_codes[code] + 1, RADAR_CODE_MEMORY)
    if df != 18:  # its sender has no transponder, and its address may not be an aircraft's
        addresses.learn(book, result.target, bits, proof, now_ns)
    result.taught = True


@kernel
def glance(
    frames: Array, soft: Array, book: AddressBook, search: Record, llr: Array, results: Array
) -> None:
    """Accept the frames whose bits check as they are. Search those that have no samples."""
    crowd = crowd_at(book, frames[0].captured_ns)
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        result.doubt, result.level = HOPELESS, frame.level
        if frame.soft_count != LONG_BITS or (frame.span_count and frame.snr_db < GLANCE_SNR_DB):
            continue
        bits = llr[: LONG_BITS if soft[frame.soft_at] > 0 else SHORT_BITS]
        load_soft(soft[frame.soft_at :], bits)
        if settle(
            bits, book, frame.captured_ns, crowd, 1 if frame.span_count else 1000, search, result
        ):
            if result.corrected and frame.span_count:
                result.length = 0
            else:
                teach(book, result, frame.captured_ns)


@kernel
def uncover(
    n: int, start: float, frames: Array, covers: Array, results: Array, shape: Record, look: Record
) -> bool:
    """Subtract the messages that overlap frame `n`. `covers` lists the frames that gave one."""
    frame, found = frames[n], False
    place = np.searchsorted(covers, n)
    for other in covers[max(place - NEIGHBOURS, 0) : place + NEIGHBOURS]:
        apart = frames[other].sample - frame.sample + frames[other].fraction - frame.fraction
        cover = results[other]
        if abs(apart) < LONG_CHIPS * shape.chip:
            found |= subtract(cover.bits[: cover.length], start + apart + cover.shift, shape, look)
    return found


@kernel
def is_echo(n: int, covers: Array, frames: Array, results: Array, reach: float) -> bool:
    """Whether frame `n` gave a message from an aircraft that was sending at that moment."""
    place = np.searchsorted(covers, n)
    for other in covers[max(place - NEIGHBOURS, 0) : place + NEIGHBOURS]:
        near = abs(frames[other].sample - frames[n].sample) < reach
        if near and results[other].target == results[n].target:  # no transponder overlaps itself
            return True
    return False


@kernel
def look_again(
    chosen: Array, covers: Array, frames: Array, soft: Array, raw: Array, sample_format: int,
    shape: Record, effort: Effort, book: AddressBook, search: Record, look: Record, llr: Array,
    results: Array,
) -> None:  # fmt: skip
    """Take a second look at the `chosen` frames, with the messages of any `covers` taken away."""
    crowd = crowd_at(book, frames[0].captured_ns)
    for n in chosen:
        frame, result = frames[n], results[n]
        start = load_span(frame, raw, sample_format, shape, look)
        first_bit, level = soft[frame.soft_at] / SOFT_PER_NAT, 1.0 * frame.level
        if len(covers):
            if not uncover(n, start, frames, covers, results, shape, look):
                continue
            start_afresh(start, shape, look, llr[:1])
            first_bit = 2 * llr[0]
        for attempt in range(4 if abs(first_bit) < effort.other_length_below else 2):
            coherent, other_length = attempt % 2 == 0, attempt >= 2  # not all are coherent
            bits = llr[: LONG_BITS if (first_bit > 0) != other_length else SHORT_BITS]
            if len(covers):
                level = start_afresh(start, shape, look, bits)
            else:
                load_soft(soft[frame.soft_at :], bits)
            moved, found = demodulate(start, level, coherent, effort.rounds, shape, look, bits)
            if found > 0 and settle(
                bits, book, frame.captured_ns, crowd, effort.most_words, search, result
            ):
                result.shift, result.level = moved - start, found
                if is_echo(n, covers, frames, results, SHORT_BITS * 2 * shape.chip):
                    result.length = 0
                break


@kernel
def teach_all(frames: Array, book: AddressBook, results: Array, now_known: Array) -> None:
    """Learn from the second looks, and mark the frames that point to an aircraft just learned."""
    for n in range(len(frames)):
        now_known[n] = addresses.known_entry(book, results[n].target, frames[n].captured_ns) == NONE
    for n in range(len(frames)):
        if results[n].length and not results[n].taught:
            teach(book, results[n], frames[n].captured_ns)
    for n in range(len(frames)):
        if now_known[n]:
            entry = addresses.known_entry(book, results[n].target, frames[n].captured_ns)
            now_known[n] = results[n].length == 0 and entry != NONE
