"""Decode a weak message by predicting that it resembles its aircraft's last of the same kind.

The last message only proposes the bits that seldom change. The signal must then confirm them:

1. The parity, which depends on every proposed bit, must pass within a budget of its own.
2. On the soft bits alone, the word must be likelier than each rival that differs in one field.

So a changed altitude or squawk is left to the ordinary search, and is not given its old value.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_decoder.modes.address_cache import (
    EVEN_POSITION,
    NONE,
    ODD_POSITION,
    REPLY_KINDS,
    SQUITTER_KINDS,
    VELOCITY,
    AddressCache,
    is_known,
    recall,
)
from coherer_decoder.modes.bits import read_field, weigh_differences, write_field
from coherer_decoder.modes.correction import (
    INFINITE_COST,
    KNOWN_ADDRESS,
    MIN_LEAD,
    Search,
    chase_search,
    cost_of,
    flip,
    hard_decisions,
    nearest_address,
    new_search,
)
from coherer_dsp.modes.crc import CRC24_BIT_SYNDROMES, crc24_syndrome
from coherer_dsp.modes.formats import LONG_BITS, PARITY_BITS, SHORT_BITS

REPLY_FORMATS = (0, 4, 5)  # by kind
MAX_AGE_NS = 30 * 10**9  # An older message is too likely to be out of date to propose anything.
# Budgets, in nats, as in correction.py.
REPLY_HEAD = 9.0  # for the 19 bits before the altitude or squawk, which most aircraft share
REPLY_REST = 17.0  # for the other 37 bits, less ln(known aircraft)
SQUITTER_PROPOSED = 0.45  # for each proposed bit. Unrelated bits cost at least ln 2.
SQUITTER_REST = 8.0  # for the parity and the bits that are not proposed
MAX_RIVALS = 2048  # A field that leaves this many in doubt is too noisy to confirm.
RELIABLE_NATS = 4.0  # A reply that contradicts four bits this sure is not considered.
CERTAIN = np.float32(100)  # the LLR of a proposed bit, which no search can afford to flip


def _bits(*spans: tuple[int, int]) -> list[int]:
    """Return a squitter's bits in the spans, each a first bit of its data field and a width."""
    return [32 + first + b for first, width in spans for b in range(width)]


# The bits that are not proposed in each kind of squitter. They are the parity, and the low bits of
# the altitude and the position, or of the speeds, the vertical rate and the GNSS height.
FREE = np.zeros((SQUITTER_KINDS, LONG_BITS), np.uint8)
FREE[:, -PARITY_BITS:] = 1
FREE[[[EVEN_POSITION], [ODD_POSITION]], _bits((18, 2), (29, 10), (46, 10))] = 1
FREE[VELOCITY, _bits((22, 2), (33, 2), (43, 3), (54, 2))] = 1
# The boundaries of the fields whose other values are tried as rivals.
REPLY_FIELDS = np.array([5, 13, 19, 32])
SQUITTER_FIELDS = np.array([32, 40, 52, 64, 76, 88])

Prediction = Record


def new_prediction() -> Prediction:
    """Make the workspace for one prediction."""
    return record(
        search=new_search().dtype,  # over the bits that are not proposed
        llr=("f4", LONG_BITS),
        flip_costs=("f4", LONG_BITS),  # of each bit of the proposed word
        # By rival: the parity bits that it flips, and the cost of the flips in its field.
        rival_parities=("i4", MAX_RIVALS + 1),
        rival_costs=("f4", MAX_RIVALS + 1),
    )


@kernel
def beats_rivals(word: Array, fields: Array, llr: Array, prediction: Prediction) -> bool:
    """Return whether the soft bits favour `word` over each valid word that differs in one field."""
    flip_costs, parity_costs = prediction.flip_costs, prediction.search.costs
    parities, costs = prediction.rival_parities, prediction.rival_costs
    for b in range(len(word)):
        flip_costs[b] = llr[b] if word[b] else -llr[b]
    syndromes, parity_at = CRC24_BIT_SYNDROMES[LONG_BITS - len(word) :], len(word) - PARITY_BITS
    limit = MIN_LEAD  # A field that costs this much loses, even if its parity fits perfectly.
    for b in range(parity_at, len(word)):
        limit -= min(flip_costs[b], 0)
    for n in range(len(fields) - 1):
        # Begin with the field's hard decisions, and add each bit's flip to the rivals so far.
        parities[0], costs[0], count = 0, 0, 1
        for b in range(fields[n], fields[n + 1]):
            if flip_costs[b] < 0:
                parities[0], costs[0] = parities[0] ^ syndromes[b], costs[0] + flip_costs[b]
        for b in range(fields[n], fields[n + 1]):
            for rival in range(count):
                parities[count] = parities[rival] ^ syndromes[b]
                costs[count] = costs[rival] + abs(flip_costs[b])
                count += costs[count] < limit
                if count == MAX_RIVALS:
                    return False
        weigh_differences(parities[:count], 0, flip_costs[parity_at:], parity_costs)
        for rival in range(count):
            if parities[rival] and costs[rival] + parity_costs[rival] < MIN_LEAD:
                return False
    return True


@kernel
def predict_reply(
    llr: Array, cache: AddressCache, now_ns: int, log_known: float, search: Search,
    prediction: Prediction,
) -> bool:  # fmt: skip
    """Return whether the soft bits repeat a known aircraft's last DF0, DF4 or DF5."""
    word, received = search.bits[:SHORT_BITS], read_field(search.hard, 0, SHORT_BITS)
    best, best_cost, second_cost = 0, INFINITE_COST, INFINITE_COST
    rest_budget = REPLY_REST + search.extra_nats - log_known
    budget = REPLY_HEAD + rest_budget
    reliable = 0
    for b in range(SHORT_BITS):
        reliable |= (search.abs_llr[b] > RELIABLE_NATS) << SHORT_BITS - 1 - b
    for kind in range(REPLY_KINDS):
        write_field(word, 0, 5, REPLY_FORMATS[kind])
        for entry in range(cache.count if cost_of(word, search, 0, 5) < REPLY_HEAD else 0):
            aircraft = cache.aircraft[entry]
            last, age_ns = recall(aircraft.replies[kind], now_ns)
            errors, cost = last ^ received, 0.0
            sure_errors = errors & reliable
            for _ in range(3):
                sure_errors &= sure_errors - 1
            if sure_errors or age_ns > MAX_AGE_NS:
                continue
            while errors and cost < budget:
                cost += search.abs_llr[SHORT_BITS - 1 - trailing_zeros(errors)]
                errors &= errors - 1
            if cost < budget and is_known(aircraft, now_ns):
                second_cost = min(second_cost, max(cost, best_cost))
                if cost < best_cost:
                    best, best_cost = last, cost
    if second_cost - best_cost < MIN_LEAD:
        return False
    write_field(word, 0, SHORT_BITS, best)
    if (
        cost_of(word, search, 0, 19) > REPLY_HEAD
        or cost_of(word, search, 19, SHORT_BITS) > rest_budget
        or not beats_rivals(word, REPLY_FIELDS, llr, prediction)
    ):
        return False
    address, addresses = crc24_syndrome(word), cache.addresses[: cache.count]
    weigh_differences(addresses, address, prediction.flip_costs[32:], search.costs)
    for entry in range(cache.count):  # Others may have the same altitude or squawk.
        if search.costs[entry] < MIN_LEAD and addresses[entry] != address:
            return False
    return True


@kernel
def predict_squitter(
    llr: Array, cache: AddressCache, now_ns: int, max_candidates: int, search: Search,
    prediction: Prediction,
) -> bool:  # fmt: skip
    """Return whether the soft bits repeat an aircraft's last DF17, but for its FREE bits."""
    word = search.bits
    write_field(word, 0, 5, 17)
    if cost_of(word, search, 0, 5) >= KNOWN_ADDRESS:
        return False
    entry = nearest_address(cache, search, now_ns)
    if entry == NONE:
        return False
    aircraft, rest = cache.aircraft[entry], prediction.search
    rest_budget = SQUITTER_REST + search.extra_nats
    for kind in range(SQUITTER_KINDS):
        last, age_ns = recall(aircraft.squitters[kind], now_ns)
        if age_ns > MAX_AGE_NS:
            continue
        write_field(word, 0, 32, 17 << 27 | aircraft.capability << 24 | cache.addresses[entry])
        write_field(word, 32, 56, last)
        proposed = 0
        for b in range(LONG_BITS):
            free = FREE[kind, b]
            word[b] = search.hard[b] if free else word[b]
            prediction.llr[b] = llr[b] if free else CERTAIN if word[b] else -CERTAIN
            proposed += not free
        hard_decisions(prediction.llr, rest)
        base_cost = cost_of(word, rest, 0, LONG_BITS)
        if (
            cost_of(word, search, 0, 32) < KNOWN_ADDRESS
            and cost_of(word, search, 32, LONG_BITS) - base_cost
            < SQUITTER_PROPOSED * (proposed - 32)
            and base_cost < rest_budget
            and chase_search(
                word, 32, rest_budget - base_cost, cache.bloom[:0], max_candidates, rest
            )
            == 1
        ):
            flip(word, rest.passed[0], rest)
            return beats_rivals(word, SQUITTER_FIELDS, llr, prediction)
    return False


@kernel
def predict(
    llr: Array, cache: AddressCache, now_ns: int, log_known: float, max_candidates: int,
    search: Search, prediction: Prediction,
) -> bool:  # fmt: skip
    """Return whether prediction finds a message. If so, it is left in `search.bits`.

    Call this after `correct` has failed on the same soft bits, since it uses their hard decisions.
    """
    search.is_hint = False
    if len(llr) == SHORT_BITS:
        return predict_reply(llr, cache, now_ns, log_known, search, prediction)
    return predict_squitter(llr, cache, now_ns, max_candidates, search, prediction)
