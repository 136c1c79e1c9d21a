"""Turn soft bits into a message, where the odds allow it.

A word's cost is -ln P(word | soft bits), in nats: the doubt that all words share, plus the
sureness of each bit that it flips. Noise meets a check of n bits once in 2^n words, so the odds
that a word which passes is the one that was sent are about

    exp(n ln 2 - cost - ln(syndromes that would have passed)).

Each budget below is that exponent less a margin. At most exp(budget) words fit in a budget, so
the bound on false messages also bounds the search.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from coherer_decoder.modes.addresses import (
    NONE,
    SIEVE_SIZE,
    AddressBook,
    agreement,
    is_known,
    known_entry,
)
from coherer_decoder.modes.parity import (
    BIT_SYNDROMES,
    LONG_BITS,
    SHORT_BITS,
    read_field,
    syndrome,
    write_field,
)
from coherer_queues.kernels import Array, Record, kernel, record

# Budgets, in nats. One more nat hears a little more, and lets e times as many false messages in.
NEW_SQUITTER = 5.0  # DF17 or DF18 from an aircraft that is not known
KNOWN_SQUITTER = 8.5  # the bits of a DF17 other than its format and its known address
KNOWN_ADDRESS = 12.0  # the format and address bits of that DF17
NEW_ALL_CALL = 2.0  # DF11 from an aircraft that is not known, with no flip
KNOWN_ALL_CALL = 22.0  # DF11 from a known aircraft, less ln(known aircraft)
REPLY = 11.0  # address in the parity, less ln(known aircraft)
AGREES = 4.5  # added if the reply's altitude or squawk fits the aircraft's last
DISAGREES = 3.0  # taken off if it does not
REPLY_LIMIT = 11.0  # with few aircraft known, the risk is another word from the same one
LEAD = 4.0  # by how much the best word must beat the next
# No parity covers the radar's code, so it must be this likely: at a glance, and after a search.
RADAR_CODE_SURE = 0.99
RADAR_CODE_LIKELY = 0.55

RADAR_CODES = 80
FORMAT_FLIPS = 8.0  # the most to spend on the five bits of the format
MOST_FLIPPABLE = 28
UNAFFORDABLE = 1e3


Search = Record


def search_room() -> Search:
    """Room for one search."""
    return record(
        bits=("u1", LONG_BITS),  # the message found
        hard=("u1", LONG_BITS),
        word=("u1", LONG_BITS),
        sureness=("f4", LONG_BITS),
        doubts=("f4", LONG_BITS),
        order=("i8", MOST_FLIPPABLE + 1),  # the flippable bits, least sure first
        stack=("i8", (MOST_FLIPPABLE + 1, 3)),
        stack_cost=("f4", MOST_FLIPPABLE + 1),
        passed=("i8", 16),  # the flips of each word that passed, as a mask over `order`
        passed_cost=("f4", 16),
    )


@kernel
def weigh(llr: Array, room: Search) -> None:
    """Split log-likelihood ratios into hard bits, their sureness, and the doubt of each."""
    hard, sureness, doubts = room.hard, room.sureness, room.doubts
    for b in range(len(llr)):
        hard[b] = llr[b] > 0
        x = sureness[b] = abs(llr[b])
        # ln(1 + exp(-x)), within 0.01, in a form that vectorises
        grown = np.float32(1) + x * (np.float32(0.18) + x * np.float32(0.034))
        doubts[b] = np.float32(0.693) / (grown * grown * grown * grown)


@kernel
def cost_of(word: Array, room: Search, first: int, end: int) -> float:
    """The cost of the bits from `first` to `end` of `word`."""
    word, hard = word[first:end], room.hard[first:end]
    sureness, doubts = room.sureness[first:end], room.doubts[first:end]
    cost = np.float32(0)
    for b in range(len(word)):
        cost += doubts[b] + (sureness[b] if word[b] != hard[b] else np.float32(0))
    return float(cost)


@kernel
def nearest_address(book: AddressBook, room: Search, now_ns: int) -> int:
    """The entry of the known aircraft that best fits the address field, or NONE."""
    heard = read_field(room.hard, 8, 24)
    sure = 0  # bits that no affordable word flips
    for b in range(8, 32):
        sure = sure << 1 | (room.sureness[b] > 7)
    best, least = NONE, KNOWN_ADDRESS
    for entry in range(book.count):
        wrong = book.addresses[entry] ^ heard
        wrong_and_sure = wrong & sure
        if wrong_and_sure & wrong_and_sure - 1:
            continue
        cost = 0.0
        while wrong and cost < least:
            cost += room.sureness[31 - trailing_zeros(wrong)]
            wrong &= wrong - 1
        if cost < least and is_known(book.aircraft[entry], now_ns):
            best, least = entry, cost
    return best


@kernel
def least_sure(room: Search, first: int, end: int, budget: float) -> int:
    """Sort the bits that `budget` could flip into `room.order`, and say how many they are."""
    order, sureness, count = room.order, room.sureness, 0
    for b in range(first, end):
        if sureness[b] < budget:
            place = count
            while place > 0 and sureness[order[place - 1]] > sureness[b]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = b
            count = min(count + 1, MOST_FLIPPABLE)
    return count


@kernel
def flips_that_pass(
    word: Array, first: int, budget: float, sieve: Array, most_words: int, room: Search
) -> int:
    """Try the sets of flips from bit `first` on that cost less than `budget`, depth first.

    A word passes if its syndrome is in `sieve`, or is 0 where the sieve is empty. Returns how
    many passed. They are in `room.passed`.
    """
    flippable = least_sure(room, first, len(word), budget)
    table, stack, costs = BIT_SYNDROMES[LONG_BITS - len(word) :], room.stack, room.stack_cost
    remainder, flips, cost, following = syndrome(word), 0, np.float32(0), 0
    depth = passed = 0
    for _ in range(most_words):
        if sieve[remainder & SIEVE_SIZE - 1] if len(sieve) else remainder == 0:
            room.passed[passed], room.passed_cost[passed] = flips, cost
            passed += 1
            if passed == len(room.passed):
                break
        while following == flippable or cost + room.sureness[room.order[following]] >= budget:
            if depth == 0:
                return passed
            depth -= 1
            remainder, flips, following = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            cost = costs[depth]
        bit = room.order[following]
        stack[depth, 0], stack[depth, 1], stack[depth, 2] = remainder, flips, following + 1
        costs[depth] = cost
        remainder, flips = remainder ^ table[bit], flips | 1 << following
        cost, following, depth = cost + room.sureness[bit], following + 1, depth + 1
    return passed


@kernel
def flip(word: Array, flips: int, room: Search) -> None:
    while flips:
        word[room.order[trailing_zeros(flips)]] ^= 1
        flips &= flips - 1


@kernel
def fit_squitter(
    word: Array, book: AddressBook, now_ns: int, most_words: int, room: Search
) -> float:
    """Make `word` a DF17 or DF18 that checks. Returns the budget left, negative if none."""
    entry = nearest_address(book, room, now_ns) if word[4] else NONE
    first, budget = 5, NEW_SQUITTER - cost_of(word, room, 0, LONG_BITS)
    if entry != NONE:
        write_field(word, 8, 24, book.addresses[entry])
        if cost_of(word, room, 0, 32) < KNOWN_ADDRESS:
            first, budget = 32, KNOWN_SQUITTER - cost_of(word, room, 32, LONG_BITS)
        else:
            write_field(word, 8, 24, read_field(room.hard, 8, 24))
    if budget <= 0:
        return -1.0
    if flips_that_pass(word, first, budget, book.sieve[:0], most_words, room) != 1:
        return -1.0
    flip(word, room.passed[0], room)
    left = budget - room.passed_cost[0]
    if first == 32 and agreement(book.aircraft[entry], word, now_ns) < 0:
        left -= DISAGREES
    return float(left)


@kernel
def fit_radar_code(word: Array, book: AddressBook, room: Search) -> float:
    """Put the likeliest radar code in `word`, whose syndrome is 0. Returns how likely it is."""
    parity = read_field(word, SHORT_BITS - 7, 7)
    heard = read_field(room.hard, SHORT_BITS - 7, 7) ^ parity
    best, most, total = 0, 0.0, 1e-30
    for code in range(RADAR_CODES):
        wrong, cost = code ^ heard, 0.0
        while wrong:
            cost += room.sureness[SHORT_BITS - 1 - trailing_zeros(wrong)]
            wrong &= wrong - 1
        if cost < 10:
            weight = (1 + book.radar_codes[code]) * np.exp(-cost)
            total += weight
            if weight > most:
                best, most = code, weight
    write_field(word, SHORT_BITS - 7, 7, parity ^ best)
    return most / total


@kernel
def fit_all_call(
    word: Array, book: AddressBook, now_ns: int, crowd: float, most_words: int, room: Search
) -> float:
    """Make `word` a DF11 that checks. Returns the budget left, negative if none."""
    checked, left = SHORT_BITS - 7, -1.0
    remainder = syndrome(word)
    if remainder < RADAR_CODES:
        known = known_entry(book, read_field(word, 8, 24), now_ns) != NONE
        budget = (
            KNOWN_ALL_CALL - crowd if known else NEW_SQUITTER if remainder == 0 else NEW_ALL_CALL
        )
        left = budget - cost_of(word, room, 0, checked)
    else:
        entry = nearest_address(book, room, now_ns)
        if entry == NONE:
            return -1.0
        write_field(word, 8, 24, book.addresses[entry])
        best = 0
        for capability in (0, 4, 5, 6, 7):
            write_field(word, 5, 3, capability)
            write_field(word, 32, 24, read_field(word, 32, 24) ^ syndrome(word))
            spare = KNOWN_ALL_CALL - crowd - cost_of(word, room, 0, checked)
            if spare > left:
                best, left = capability, spare
        write_field(word, 5, 3, best)
    write_field(word, 32, 24, read_field(word, 32, 24) ^ syndrome(word))
    needed = RADAR_CODE_LIKELY if most_words > 1 else RADAR_CODE_SURE
    return left if left > 0 and fit_radar_code(word, book, room) > needed else -1.0


@kernel
def fit_reply(
    word: Array, book: AddressBook, now_ns: int, crowd: float, most_words: int, room: Search
) -> float:
    """Make `word` a reply from a known aircraft. Returns the budget left, negative if none."""
    shared = cost_of(word, room, 0, len(word))
    budget = min(REPLY + AGREES - crowd, REPLY_LIMIT) - shared
    if budget <= 0:
        return -1.0
    best, most, next_most = 0, -UNAFFORDABLE, -UNAFFORDABLE
    for n in range(flips_that_pass(word, 5, budget, book.sieve, most_words, room)):
        flip(word, room.passed[n], room)
        entry = known_entry(book, syndrome(word), now_ns)
        if entry != NONE:
            agrees = agreement(book.aircraft[entry], word, now_ns)
            bonus = AGREES if agrees > 0 else -DISAGREES if agrees < 0 else 0.0
            left = REPLY + bonus - crowd - shared - room.passed_cost[n]
            next_most = max(next_most, min(most, left))
            if left > most:
                best, most = room.passed[n], left
        flip(word, room.passed[n], room)
    flip(word, best, room)
    return most if most > next_most + LEAD else -1.0


@kernel
def correct(
    llr: Array, book: AddressBook, now_ns: int, crowd: float, most_words: int, room: Search
) -> bool:
    """Find the message in 56 or 112 soft bits, and leave it in `room.bits`.

    `crowd` is ln(known aircraft). The book is only read, so threads may share it.
    """
    weigh(llr, room)
    word, most = room.word[: len(llr)], 0.0
    heard = read_field(room.hard, 0, 5)
    for df in (0, 4, 5, 11, 16, 17, 18, 20, 21):
        if (df >= 16) != (len(llr) == LONG_BITS):
            continue
        wrong, cost = df ^ heard, 0.0
        while wrong:
            cost += room.sureness[4 - trailing_zeros(wrong)]
            wrong &= wrong - 1
        if cost > (FORMAT_FLIPS if most_words > 1 else 0.0):
            continue
        for b in range(len(word)):
            word[b] = room.hard[b]
        write_field(word, 0, 5, df)
        if df == 11:
            left = fit_all_call(word, book, now_ns, crowd, most_words, room)
        elif df in (17, 18):
            left = fit_squitter(word, book, now_ns, most_words, room)
        else:
            left = fit_reply(word, book, now_ns, crowd, most_words, room)
        if left > most:
            most = left
            for b in range(len(word)):
                room.bits[b] = word[b]
    return most > 0
