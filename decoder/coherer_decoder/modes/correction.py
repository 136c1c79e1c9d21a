"""Soft-decision error correction: a Chase search, with a bound on false messages.

A word's cost is -ln P(word | soft bits and priors), in nats: the cost of the hard decisions, plus
the magnitude of the log-likelihood ratio (LLR) of each bit that it flips. Noise meets a check of n
bits once in 2^n words, so the odds that a word which passes is the one that was sent are about

    exp(n ln 2 - cost - ln(syndromes that would have passed)).

Each budget below is that exponent less a safety factor. At most exp(budget) words fit in a budget,
so the bound on false messages also bounds the search.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_decoder.modes.address_cache import (
    BLOOM_SIZE,
    CAPACITY,
    CONTRADICTS,
    NEIGHBOUR_BITS,
    NONE,
    UNDECIDED,
    AddressCache,
    carrier_evidence,
    consistency,
    fits_neighbour_better,
    is_known,
    known_entry,
)
from coherer_decoder.modes.bits import read_field, weigh_differences, write_field
from coherer_decoder.modes.priors import likeliest_kind
from coherer_dsp.modes.crc import CRC24_BIT_SYNDROMES, crc24_syndrome
from coherer_dsp.modes.formats import (
    DECODED_FORMATS,
    INTERROGATOR_CODES,
    LONG_BITS,
    PARITY_BITS,
    SHORT_BITS,
)

# Budgets, in nats. One more nat decodes a little more, and lets e times as many false messages in.
NEW_SQUITTER = 7.0  # for a DF17 or a DF18 from an aircraft that is not known
KNOWN_SQUITTER = 8.5  # for the data and parity of a DF17 from a known aircraft
KNOWN_ADDRESS = 12.0  # for the format and address of that DF17
NEW_ACQUISITION = 5.0  # for a DF11 with code 0 from an unknown aircraft, with no bit flipped
NEW_ALL_CALL = 2.0  # for any other such DF11
KNOWN_ALL_CALL = 22.0  # for a DF11 from a known aircraft, less ln(known aircraft)
REPLY = 10.0  # for a reply whose address is in its parity, less ln(known aircraft)
CONSISTENT_BONUS = 4.5  # added if the reply's altitude or squawk fits the aircraft's last
MAX_CARRIER_BONUS = 3.0  # the most that is added otherwise, if its carrier singles out the aircraft
INCONSISTENT_PENALTY = 3.0  # subtracted if its altitude or squawk contradicts the last
NEW_CAPABILITY_PENALTY = 8.0  # subtracted for a corrected DF11 whose capability has changed
REPLY_LIMIT = 10.0  # With few aircraft known, the risk is a wrong word with the right address.
# An unknown aircraft's word within these budgets is a hint: it gives no message, but two hints of
# one address make that aircraft known. A wrong hint costs little, and is almost never repeated.
SQUITTER_HINT, ALL_CALL_HINT = 10.0, 9.0
MIN_LEAD = 4.0  # The best word must beat the next best by this much.
FORMAT_BUDGET = 6.0  # the most to spend on the five bits of the format

# The short formats and the long, with -1 as padding.
FORMATS = np.array([[*DECODED_FORMATS[:4], -1], DECODED_FORMATS[4:]])
CODE_BITS = 7  # A DF11's interrogator code lies over its last parity bits.
CODES = np.arange(INTERROGATOR_CODES, dtype=np.int32)
CAPABILITIES = (0, 4, 5, 6, 7)  # The other values of a DF11's capability are reserved.
NEGLIGIBLE_CODE_COST = 14.0  # At this many nats, even the commonest code is too unlikely to count.
MAX_TEST_POSITIONS = 28  # A search flips only this many of the least reliable bits.
MAX_PASSED = 64  # A search ends when this many words have passed, which bounds their further tests.
INFINITE_COST = 1e3
HINT_MARGIN = 1e-3  # the margin of a hint, which any message beats

# A point to which the depth-first search returns: an error pattern, and the next bit to add to it.
BRANCH = np.dtype(
    [("syndrome", "i8"), ("flips", "i8"), ("next_position", "i8"), ("cost", "f4")], align=True
)

Search = Record


def new_search() -> Search:
    """Make the workspace for one search."""
    return record(
        bits=("u1", LONG_BITS),  # the message that was found
        hard=("u1", LONG_BITS),  # the hard decisions
        word=("u1", LONG_BITS),  # the word that is being tried
        abs_llr=("f4", LONG_BITS),
        hard_costs=("f4", LONG_BITS),
        places=("u1", LONG_BITS + 1),  # the bits that a budget could flip, in their own order
        keys=("i4", LONG_BITS),  # by which those are sorted
        order=("i8", MAX_TEST_POSITIONS + 1),  # the test positions, least reliable first
        stack=(BRANCH, MAX_TEST_POSITIONS + 1),
        passed=("i8", MAX_PASSED),  # the flips of each word that passed, as a mask over `order`
        passed_cost=("f4", MAX_PASSED),
        costs=("f4", CAPACITY),  # of each address in the cache
        posterior=("f4", LONG_BITS),  # the soft bits plus their priors
        # The caller sets these two.
        carrier_hz="f4",  # the burst's offset, or NaN
        extra_nats="f4",  # added to the budgets for a known aircraft's squitter and for prediction
        is_hint="?",  # The word that was found is sure enough to hint at an address, and no more.
        code_probability="f4",  # of the interrogator code, if the message is a DF11
    )


@kernel
def hard_decisions(llr: Array, search: Search) -> None:
    """Split LLRs into hard bits, magnitudes, and the cost -ln P(right) of each hard bit."""
    hard, abs_llr, hard_costs = search.hard, search.abs_llr, search.hard_costs
    for b in range(len(llr)):
        hard[b] = llr[b] > 0
        x = abs_llr[b] = abs(llr[b])
        # This approximates ln(1 + exp(-x)) in a form that vectorises.
        root = np.float32(1) + x * (np.float32(0.18) + x * np.float32(0.034))
        hard_costs[b] = np.float32(0.693) / (root * root * root * root)


@kernel
def cost_of(word: Array, search: Search, first: int, end: int) -> float:
    """Return the cost of the bits from `first` to `end` of `word`."""
    word, hard = word[first:end], search.hard[first:end]
    abs_llr, hard_costs = search.abs_llr[first:end], search.hard_costs[first:end]
    cost = np.float32(0)
    for b in range(len(word)):
        cost += hard_costs[b] + (abs_llr[b] if word[b] != hard[b] else np.float32(0))
    return float(cost)


@kernel
def nearest_address(cache: AddressCache, search: Search, now_ns: int) -> int:
    """Return the entry of the known aircraft that best fits the address field, or NONE."""
    received = read_field(search.hard, 8, 24)
    best, min_cost, costs = known_entry(cache, received, now_ns), KNOWN_ADDRESS, search.costs
    if best == NONE:
        weigh_differences(cache.addresses[: cache.count], received, search.abs_llr[8:], costs)
        for entry in range(cache.count):
            if costs[entry] < min_cost and is_known(cache.aircraft[entry], now_ns):
                best, min_cost = entry, costs[entry]
    return best


@kernel
def least_reliable(search: Search, first: int, end: int, budget: float) -> int:
    """Sort the bits that `budget` could flip into `search.order`, and return their number."""
    order, abs_llr, places, count = search.order, search.abs_llr, search.places, 0
    for b in range(first, end):
        places[np.uint64(count)] = b
        count += abs_llr[np.uint64(b)] < budget
    # Positive floats sort as their bits do, and the low bits break ties. Counting each key's place
    # has no branch to mispredict.
    keys, bits = search.keys, search.abs_llr.view(np.int32)
    for n in range(count):
        keys[n] = bits[places[n]] & -128 | places[n]
    padded = count + 7 & -8
    keys[count:padded] = 0x7FFFFFFF
    for n in range(count):
        key, place = keys[n], np.int32(0)
        for other in range(padded):
            place = np.int32(place + (keys[other] < key))
        order[np.uint64(min(int(place), MAX_TEST_POSITIONS))] = places[n]
    return min(count, MAX_TEST_POSITIONS)


@kernel
def chase_search(
    word: Array, first: int, budget: float, bloom: Array, max_candidates: int, search: Search
) -> int:
    """Test the error patterns from bit `first` on that cost less than `budget`, depth first.

    A word passes if its syndrome is in the Bloom filter, or if `bloom` is empty and the syndrome
    is 0 but for a short word's interrogator code. Return how many words passed, and leave their
    patterns in `search.passed`.
    """
    free = 0 if len(bloom) or len(word) == LONG_BITS else CODE_BITS
    syndrome, test_positions = crc24_syndrome(word), 0
    # If the word itself has the one right syndrome, no other word is likelier.
    if max_candidates > 1 and (len(bloom) or syndrome >> free):
        test_positions = least_reliable(search, first, len(word) - free, budget)
    table = CRC24_BIT_SYNDROMES[LONG_BITS - len(word) :]
    flips, cost, next_position = 0, np.float32(0), 0
    depth = passed = 0
    for _ in range(max_candidates):
        if bloom[syndrome & BLOOM_SIZE - 1] if len(bloom) else syndrome >> free == 0:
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
            branch = search.stack[depth]
            syndrome, flips = branch.syndrome, branch.flips
            next_position, cost = branch.next_position, branch.cost
        bit, branch = search.order[next_position], search.stack[depth]
        branch.syndrome, branch.flips = syndrome, flips
        branch.next_position, branch.cost = next_position + 1, cost
        syndrome, flips = syndrome ^ table[bit], flips | 1 << next_position
        cost, next_position, depth = cost + search.abs_llr[bit], next_position + 1, depth + 1
    return passed


@kernel
def flip(word: Array, flips: int, search: Search) -> None:
    """Flip the bits of `word` that an error pattern from `chase_search` names."""
    while flips:
        word[search.order[trailing_zeros(flips)]] ^= 1
        flips &= flips - 1


@kernel
def fit_squitter(
    word: Array, cache: AddressCache, now_ns: int, max_candidates: int, search: Search
) -> float:
    """Correct `word` as a DF17 or DF18. Return its margin under the budget, or below 0 if none."""
    entry = nearest_address(cache, search, now_ns) if word[4] else NONE  # Only a DF17 has bit 4.
    first, budget = 5, SQUITTER_HINT - cost_of(word, search, 0, LONG_BITS)
    if entry != NONE:
        write_field(word, 8, 24, cache.addresses[entry])
        if cost_of(word, search, 0, 32) < KNOWN_ADDRESS:
            first, budget = (
                32,
                KNOWN_SQUITTER + search.extra_nats - cost_of(word, search, 32, LONG_BITS),
            )
        else:
            write_field(word, 8, 24, read_field(search.hard, 8, 24))
    if budget <= 0:
        return -1.0
    if chase_search(word, first, budget, cache.bloom[:0], max_candidates, search) != 1:
        return -1.0
    flip(word, search.passed[0], search)
    margin = budget - search.passed_cost[0]
    if first == 5:
        return max(margin - (SQUITTER_HINT - NEW_SQUITTER), HINT_MARGIN if word[4] else -1.0)
    if consistency(cache.aircraft[entry], word, now_ns) == CONTRADICTS:
        margin -= INCONSISTENT_PENALTY
    return float(margin)


@kernel
def fit_interrogator_code(
    word: Array, llr_scale: float, cache: AddressCache, search: Search
) -> None:
    """Give a DF11 its likeliest interrogator code, and store that code's probability in `search`.

    The LLRs are multiplied by `llr_scale`. A code's prior is how often it has been received.
    """
    clear_syndrome(word)
    parity = read_field(word, SHORT_BITS - CODE_BITS, CODE_BITS)
    received = read_field(search.hard, SHORT_BITS - CODE_BITS, CODE_BITS) ^ parity
    best, best_weight, total = 0, 0.0, 1e-30
    weigh_differences(CODES, received, search.abs_llr[SHORT_BITS - PARITY_BITS :], search.costs)
    for code in range(INTERROGATOR_CODES):
        cost = np.float32(llr_scale) * search.costs[code]
        if cost < NEGLIGIBLE_CODE_COST:
            weight = (1 + cache.interrogator_counts[code]) * np.exp(-cost)
            total += weight
            if weight > best_weight:
                best, best_weight = code, weight
    write_field(word, SHORT_BITS - CODE_BITS, CODE_BITS, parity ^ best)
    search.code_probability = best_weight / total


@kernel
def clear_syndrome(word: Array) -> None:
    """Give a DF11 the parity of interrogator code 0."""
    write_field(word, 32, 24, read_field(word, 32, 24) ^ crc24_syndrome(word))


@kernel
def readdress(word: Array, address: int) -> None:
    """Give a DF11 another address, with the parity of interrogator code 0."""
    write_field(word, 8, 24, address)
    clear_syndrome(word)


@kernel
def choose_among_neighbours(word: Array, cache: AddressCache, now_ns: int, search: Search) -> float:
    """Give a DF11 the nearby known address that fits best, parity included. Return its lead."""
    first = best = read_field(word, 8, 24)
    best_cost = second_cost = INFINITE_COST
    for entry in range(cache.count):
        address = int(cache.addresses[entry])
        differing = address ^ first
        for _ in range(NEIGHBOUR_BITS):
            differing &= differing - 1
        if differing == 0 and is_known(cache.aircraft[entry], now_ns):
            readdress(word, address)
            cost = cost_of(word, search, 0, SHORT_BITS - CODE_BITS)
            second_cost = min(second_cost, max(cost, best_cost))
            if cost < best_cost:
                best, best_cost = address, cost
    readdress(word, best)
    return second_cost - best_cost


@kernel
def hint_all_call(word: Array, cache: AddressCache, max_candidates: int, search: Search) -> float:
    """Correct `word` as an unknown aircraft's DF11. Return HINT_MARGIN, or below 0 if none."""
    write_field(word, 5, 51, read_field(search.hard, 5, 51))
    budget = ALL_CALL_HINT - cost_of(word, search, 0, SHORT_BITS - CODE_BITS)
    if budget <= 0 or chase_search(word, 5, budget, cache.bloom[:0], max_candidates, search) != 1:
        return -1.0
    flip(word, search.passed[0], search)
    return HINT_MARGIN if read_field(word, 5, 3) in CAPABILITIES else -1.0


@kernel
def fit_all_call(
    word: Array, cache: AddressCache, now_ns: int, log_known: float, search: Search
) -> float:
    """Correct `word` as a DF11. Return its margin under the budget, or below 0 if none."""
    checked, margin = SHORT_BITS - CODE_BITS, -1.0
    syndrome = crc24_syndrome(word)
    if syndrome < INTERROGATOR_CODES:
        known = known_entry(cache, read_field(word, 8, 24), now_ns) != NONE
        if known:
            budget = KNOWN_ALL_CALL - log_known
        else:
            budget = NEW_ACQUISITION if syndrome == 0 else NEW_ALL_CALL
        margin = budget - cost_of(word, search, 0, checked)
    else:
        entry = nearest_address(cache, search, now_ns)
        if entry == NONE:
            return -1.0
        write_field(word, 8, 24, cache.addresses[entry])
        best = 0
        for capability in CAPABILITIES:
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
    """Correct `word` as a known aircraft's reply. Return its margin, or below 0 if it has none."""
    base_cost = cost_of(word, search, 0, len(word))
    budget = min(REPLY + CONSISTENT_BONUS - log_known, REPLY_LIMIT) - base_cost
    if budget <= 0:
        return -1.0
    best, best_entry, best_margin, second_margin = 0, NONE, -INFINITE_COST, -INFINITE_COST
    for n in range(chase_search(word, 5, budget, cache.bloom, max_candidates, search)):
        flip(word, search.passed[n], search)
        entry = known_entry(cache, crc24_syndrome(word), now_ns)
        if entry != NONE:
            verdict = consistency(cache.aircraft[entry], word, now_ns)
            # With no search, nothing shows whether a likelier word is a flip away.
            penalty = INCONSISTENT_PENALTY if max_candidates > 1 else INFINITE_COST
            bonus = (-penalty, 0.0, CONSISTENT_BONUS)[verdict - CONTRADICTS]
            if verdict == UNDECIDED:
                bonus = min(carrier_evidence(cache, entry, search.carrier_hz), MAX_CARRIER_BONUS)
            margin = REPLY + bonus - log_known - base_cost - search.passed_cost[n]
            second_margin = max(second_margin, min(best_margin, margin))
            if margin > best_margin:
                best, best_entry, best_margin = search.passed[n], entry, margin
        flip(word, search.passed[n], search)
    flip(word, best, search)
    if best_margin <= max(second_margin + MIN_LEAD, 0):
        return -1.0
    if fits_neighbour_better(cache, best_entry, word, search.abs_llr, now_ns):
        return -1.0
    return best_margin


@kernel
def correct(
    llr: Array,
    cache: AddressCache,
    now_ns: int,
    log_known: float,
    max_candidates: int,
    search: Search,
) -> bool:
    """Return whether 56 or 112 soft bits hold a message. If so, it is left in `search.bits`.

    Call `hard_decisions` first. `log_known` is ln(known aircraft). With one candidate, only the
    hard decisions are tested, with no priors. The cache is only read, so threads may share it.
    """
    word, best_margin = search.word[: len(llr)], 0.0
    received, has_prior = read_field(search.hard, 0, 5), False
    for df in FORMATS[np.intp(len(llr) == LONG_BITS)]:
        cost = np.float32(0)
        for b in range(5):
            cost += search.abs_llr[b] * np.float32((df ^ received) >> 4 - b & 1)
        if df < 0 or cost > (FORMAT_BUDGET if max_candidates > 1 else 0.0):
            continue
        if max_candidates > 1:
            prior = cache.priors[likeliest_kind(cache.priors, df, llr)].llr
            for b in range(len(llr)):
                search.posterior[b] = llr[b] + prior[b]
            hard_decisions(search.posterior[: len(llr)], search)
            has_prior = True
        for b in range(len(word)):
            word[b] = search.hard[b]
        write_field(word, 0, 5, df)
        if df == 11:
            margin = fit_all_call(word, cache, now_ns, log_known, search)
            if margin <= 0 and max_candidates > 1:
                margin = hint_all_call(word, cache, max_candidates, search)
        elif df in (17, 18):
            margin = fit_squitter(word, cache, now_ns, max_candidates, search)
        else:
            margin = fit_reply(word, cache, now_ns, log_known, max_candidates, search)
        if margin > best_margin:
            best_margin = margin
            for b in range(len(word)):
                search.bits[b] = word[b]
    if has_prior:
        hard_decisions(llr, search)
    search.is_hint = best_margin == HINT_MARGIN
    return best_margin > 0
