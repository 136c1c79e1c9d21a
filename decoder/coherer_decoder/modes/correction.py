"""Soft-decision error correction: a Chase search, with a bound on false messages.

A word's cost is -ln P(word | soft bits), in nats: the cost of the hard decisions, plus the
magnitude of the log-likelihood ratio (LLR) of each bit that it flips. Noise meets a check of n bits
once in 2^n words, so the odds that a word which passes is the one that was sent are about

    exp(n ln 2 - cost - ln(syndromes that would have passed)).

Each budget below is that exponent less a safety factor. At most exp(budget) words fit in a budget,
so the bound on false messages also bounds the search.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_decoder.modes.address_cache import (
    BLOOM_SIZE,
    NEIGHBOUR_BITS,
    NONE,
    AddressCache,
    consistency,
    is_known,
    is_neighbours,
    known_entry,
)
from coherer_decoder.modes.bits import LONG_BITS, SHORT_BITS, read_field, write_field
from coherer_dsp.modes.crc import CRC24_BIT_SYNDROMES, crc24_syndrome

# Budgets, in nats. One more nat decodes a little more, and lets e times as many false messages in.
NEW_SQUITTER = 5.0  # DF17 or DF18 from an aircraft that is not known
KNOWN_SQUITTER = 8.5  # the bits of a DF17 other than its format and its known address
KNOWN_ADDRESS = 12.0  # the format and address bits of that DF17
NEW_ALL_CALL = 2.0  # DF11 from an aircraft that is not known, with no flip
KNOWN_ALL_CALL = 22.0  # DF11 from a known aircraft, less ln(known aircraft)
REPLY = 11.0  # address in the parity, less ln(known aircraft)
CONSISTENT_BONUS = 4.5  # added if the reply's altitude or squawk fits the aircraft's last
INCONSISTENT_PENALTY = 3.0  # taken off if it does not
NEW_CAPABILITY_PENALTY = 8.0  # taken off a corrected DF11 whose capability has changed
REPLY_LIMIT = 11.0  # with few aircraft known, the risk is another word from the same one
MIN_LEAD = 4.0  # by how much the best word must beat the next

INTERROGATOR_CODES = 80
NEGLIGIBLE_CODE = 14.0  # nats. Even the commonest code has no chance to speak of at this cost.
FORMAT_BUDGET = 8.0  # the most to spend on the five bits of the format
MAX_TEST_POSITIONS = 28
INFINITE_COST = 1e3


Search = Record


def new_search() -> Search:
    """The workspace for one search."""
    return record(
        bits=("u1", LONG_BITS),  # the message found
        hard=("u1", LONG_BITS),
        word=("u1", LONG_BITS),
        abs_llr=("f4", LONG_BITS),
        hard_costs=("f4", LONG_BITS),
        order=("i8", MAX_TEST_POSITIONS + 1),  # the test positions, least reliable first
        stack=("i8", (MAX_TEST_POSITIONS + 1, 3)),
        stack_cost=("f4", MAX_TEST_POSITIONS + 1),
        passed=("i8", 16),  # the flips of each word that passed, as a mask over `order`
        passed_cost=("f4", 16),
        code_probability="f4",  # of the interrogator code, if the message is a DF11
    )


@kernel
def hard_decisions(llr: Array, search: Search) -> None:
    """Split LLRs into hard bits, magnitudes, and the cost -ln P(right) of each hard bit."""
    hard, abs_llr, hard_costs = search.hard, search.abs_llr, search.hard_costs
    for b in range(len(llr)):
        hard[b] = llr[b] > 0
        x = abs_llr[b] = abs(llr[b])
        # ln(1 + exp(-x)), within 0.01, in a form that vectorises
        root = np.float32(1) + x * (np.float32(0.18) + x * np.float32(0.034))
        hard_costs[b] = np.float32(0.693) / (root * root * root * root)


@kernel
def cost_of(word: Array, search: Search, first: int, end: int) -> float:
    """The cost of the bits from `first` to `end` of `word`."""
    word, hard = word[first:end], search.hard[first:end]
    abs_llr, hard_costs = search.abs_llr[first:end], search.hard_costs[first:end]
    cost = np.float32(0)
    for b in range(len(word)):
        cost += hard_costs[b] + (abs_llr[b] if word[b] != hard[b] else np.float32(0))
    return float(cost)


@kernel
def nearest_address(cache: AddressCache, search: Search, now_ns: int) -> int:
    """The entry of the known aircraft that best fits the address field, or NONE."""
    received = read_field(search.hard, 8, 24)
    reliable = 0  # bits that no word within the budget flips
    for b in range(8, 32):
        reliable = reliable << 1 | (search.abs_llr[b] > 7)
    best, min_cost = NONE, KNOWN_ADDRESS
    for entry in range(cache.count):
        errors = cache.addresses[entry] ^ received
        reliable_errors = errors & reliable
        if reliable_errors & reliable_errors - 1:
            continue
        cost = 0.0
        while errors and cost < min_cost:
            cost += search.abs_llr[31 - trailing_zeros(errors)]
            errors &= errors - 1
        if cost < min_cost and is_known(cache.aircraft[entry], now_ns):
            best, min_cost = entry, cost
    return best


@kernel
def least_reliable(search: Search, first: int, end: int, budget: float) -> int:
    """Sort the bits that `budget` could flip into `search.order`, and return their number."""
    order, abs_llr, count = search.order, search.abs_llr, 0
    for b in range(first, end):
        if abs_llr[b] < budget:
            place = count
            while place > 0 and abs_llr[order[place - 1]] > abs_llr[b]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = b
            count = min(count + 1, MAX_TEST_POSITIONS)
    return count


@kernel
def chase_search(
    word: Array, first: int, budget: float, bloom: Array, max_candidates: int, search: Search
) -> int:
    """Test the error patterns from bit `first` on that cost less than `budget`, depth first.

    A word passes if its syndrome is in the Bloom filter, or is 0 if `bloom` is empty. Returns how
    many passed. Their patterns are in `search.passed`.
    """
    test_positions = least_reliable(search, first, len(word), budget)
    table = CRC24_BIT_SYNDROMES[LONG_BITS - len(word) :]
    stack = search.stack
    costs = search.stack_cost
    remainder, flips, cost, next_position = crc24_syndrome(word), 0, np.float32(0), 0
    depth = passed = 0
    for _ in range(max_candidates):
        if bloom[remainder & BLOOM_SIZE - 1] if len(bloom) else remainder == 0:
            search.passed[passed], search.passed_cost[passed] = flips, cost
            passed += 1
            if passed == len(search.passed):
                break
        while (
            next_position == test_positions
            or cost + search.abs_llr[search.order[next_position]] >= budget
        ):
            if depth == 0:
                return passed
            depth -= 1
            remainder, flips, next_position = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            cost = costs[depth]
        bit = search.order[next_position]
        stack[depth, 0], stack[depth, 1], stack[depth, 2] = remainder, flips, next_position + 1
        costs[depth] = cost
        remainder, flips = remainder ^ table[bit], flips | 1 << next_position
        cost, next_position, depth = cost + search.abs_llr[bit], next_position + 1, depth + 1
    return passed


@kernel
def flip(word: Array, flips: int, search: Search) -> None:
    while flips:
        word[search.order[trailing_zeros(flips)]] ^= 1
        flips &= flips - 1


@kernel
def fit_squitter(
    word: Array, cache: AddressCache, now_ns: int, max_candidates: int, search: Search
) -> float:
    """Make `word` a DF17 or DF18 that passes. Returns its margin under the budget, or below 0."""
    entry = nearest_address(cache, search, now_ns) if word[4] else NONE
    first, budget = 5, NEW_SQUITTER - cost_of(word, search, 0, LONG_BITS)
    if entry != NONE:
        write_field(word, 8, 24, cache.addresses[entry])
        if cost_of(word, search, 0, 32) < KNOWN_ADDRESS:
            first, budget = 32, KNOWN_SQUITTER - cost_of(word, search, 32, LONG_BITS)
        else:
            write_field(word, 8, 24, read_field(search.hard, 8, 24))
    if budget <= 0:
        return -1.0
    if chase_search(word, first, budget, cache.bloom[:0], max_candidates, search) != 1:
        return -1.0
    flip(word, search.passed[0], search)
    margin = budget - search.passed_cost[0]
    if first == 32 and consistency(cache.aircraft[entry], word, now_ns) < 0:
        margin -= INCONSISTENT_PENALTY
    return float(margin)


@kernel
def fit_interrogator_code(word: Array, trust: float, cache: AddressCache, search: Search) -> None:
    """Give a DF11 its likeliest interrogator code, and `search` that code's probability.

    The LLRs are multiplied by `trust`. A code's prior is how often it has been received.
    """
    clear_syndrome(word)
    parity = read_field(word, SHORT_BITS - 7, 7)
    received = read_field(search.hard, SHORT_BITS - 7, 7) ^ parity
    best, best_weight, total = 0, 0.0, 1e-30
    for code in range(INTERROGATOR_CODES):
        errors, cost = code ^ received, 0.0
        while errors:
            cost += trust * search.abs_llr[SHORT_BITS - 1 - trailing_zeros(errors)]
            errors &= errors - 1
        if cost < NEGLIGIBLE_CODE:
            weight = (1 + cache.interrogator_counts[code]) * np.exp(-cost)
            total += weight
            if weight > best_weight:
                best, best_weight = code, weight
    write_field(word, SHORT_BITS - 7, 7, parity ^ best)
    search.code_probability = best_weight / total


@kernel
def clear_syndrome(word: Array) -> None:
    """Give a DF11 the parity of interrogator code 0."""
    write_field(word, 32, 24, read_field(word, 32, 24) ^ crc24_syndrome(word))


@kernel
def readdress(word: Array, address: int) -> None:
    write_field(word, 8, 24, address)
    clear_syndrome(word)


@kernel
def choose_among_neighbours(word: Array, cache: AddressCache, now_ns: int, search: Search) -> float:
    """Give a DF11 the nearby address that best fits its parity too. Returns that one's lead."""
    first = best = read_field(word, 8, 24)
    best_cost = second_cost = INFINITE_COST
    for entry in range(cache.count):
        address = int(cache.addresses[entry])
        apart = address ^ first
        for _ in range(NEIGHBOUR_BITS):
            apart &= apart - 1
        if apart == 0 and is_known(cache.aircraft[entry], now_ns):
            readdress(word, address)
            cost = cost_of(word, search, 0, SHORT_BITS - 7)
            second_cost = min(second_cost, max(cost, best_cost))
            if cost < best_cost:
                best, best_cost = address, cost
    readdress(word, best)
    return second_cost - best_cost


@kernel
def fit_all_call(
    word: Array, cache: AddressCache, now_ns: int, log_known: float, search: Search
) -> float:
    """Make `word` a DF11 that passes. Returns its margin under the budget, or below 0."""
    checked, margin = SHORT_BITS - 7, -1.0
    remainder = crc24_syndrome(word)
    if remainder < INTERROGATOR_CODES:
        known = known_entry(cache, read_field(word, 8, 24), now_ns) != NONE
        if known:
            budget = KNOWN_ALL_CALL - log_known
        else:
            budget = NEW_SQUITTER if remainder == 0 else NEW_ALL_CALL
        margin = budget - cost_of(word, search, 0, checked)
    else:
        entry = nearest_address(cache, search, now_ns)
        if entry == NONE:
            return -1.0
        write_field(word, 8, 24, cache.addresses[entry])
        best = 0
        for capability in (0, 4, 5, 6, 7):
            write_field(word, 5, 3, capability)
            clear_syndrome(word)
            candidate_margin = KNOWN_ALL_CALL - log_known - cost_of(word, search, 0, checked)
            if candidate_margin > margin:
                best, margin = capability, candidate_margin
        write_field(word, 5, 3, best)
        if best != cache.aircraft[entry].capability:
            margin -= NEW_CAPABILITY_PENALTY
        if margin > 0 and choose_among_neighbours(word, cache, now_ns, search) < MIN_LEAD:
            return -1.0
    if margin > 0:
        fit_interrogator_code(word, 1.0, cache, search)
    return margin


@kernel
def fit_reply(
    word: Array,
    cache: AddressCache,
    now_ns: int,
    log_known: float,
    max_candidates: int,
    search: Search,
) -> float:
    """Make `word` a known aircraft's reply. Returns its margin under the budget, or below 0."""
    base_cost = cost_of(word, search, 0, len(word))
    budget = min(REPLY + CONSISTENT_BONUS - log_known, REPLY_LIMIT) - base_cost
    if budget <= 0:
        return -1.0
    best, best_entry, best_margin, second_margin = 0, NONE, -INFINITE_COST, -INFINITE_COST
    for n in range(chase_search(word, 5, budget, cache.bloom, max_candidates, search)):
        flip(word, search.passed[n], search)
        entry = known_entry(cache, crc24_syndrome(word), now_ns)
        if entry != NONE:
            consistent = consistency(cache.aircraft[entry], word, now_ns)
            # With no search, nothing shows whether a likelier word is a flip away.
            penalty = INCONSISTENT_PENALTY if max_candidates > 1 else INFINITE_COST
            bonus = (-penalty, 0.0, CONSISTENT_BONUS)[consistent + 1]
            margin = REPLY + bonus - log_known - base_cost - search.passed_cost[n]
            second_margin = max(second_margin, min(best_margin, margin))
            if margin > best_margin:
                best, best_entry, best_margin = search.passed[n], entry, margin
        flip(word, search.passed[n], search)
    flip(word, best, search)
    if best_margin <= max(second_margin + MIN_LEAD, 0):
        return -1.0
    return -1.0 if is_neighbours(cache, best_entry, word, search.abs_llr, now_ns) else best_margin


@kernel
def correct(
    llr: Array,
    cache: AddressCache,
    now_ns: int,
    log_known: float,
    max_candidates: int,
    search: Search,
) -> bool:
    """Find the message in 56 or 112 soft bits, and leave it in `search.bits`.

    `log_known` is ln(known aircraft). The cache is only read, so threads may share it.
    """
    hard_decisions(llr, search)
    word, best_margin = search.word[: len(llr)], 0.0
    received = read_field(search.hard, 0, 5)
    for df in (0, 4, 5, 11, 16, 17, 18, 20, 21):
        if (df >= 16) != (len(llr) == LONG_BITS):
            continue
        errors, cost = df ^ received, 0.0
        while errors:
            cost += search.abs_llr[4 - trailing_zeros(errors)]
            errors &= errors - 1
        if cost > (FORMAT_BUDGET if max_candidates > 1 else 0.0):
            continue
        for b in range(len(word)):
            word[b] = search.hard[b]
        write_field(word, 0, 5, df)
        if df == 11:
            margin = fit_all_call(word, cache, now_ns, log_known, search)
        elif df in (17, 18):
            margin = fit_squitter(word, cache, now_ns, max_candidates, search)
        else:
            margin = fit_reply(word, cache, now_ns, log_known, max_candidates, search)
        if margin > best_margin:
            best_margin = margin
            for b in range(len(word)):
                search.bits[b] = word[b]
    return best_margin > 0
