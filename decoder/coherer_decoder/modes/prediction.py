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
from coherer_decoder.modes.bits import read_field, write_field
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

MAX_AGE_NS = 30 * 10**9  # An older message is too likely to be out of date to propose anything.
# Budgets, in nats, as in correction.py.
REPLY_HEAD = 9.0  # for the 19 bits before the altitude or squawk, which most aircraft share
REPLY_REST = 17.0  # for the other 37 bits, less ln(known aircraft)
SQUITTER_PROPOSED = 0.4  # for each proposed bit. Unrelated bits cost at least ln 2.
SQUITTER_REST = 8.0  # for the parity and the bits that are not proposed
CERTAIN = np.float32(100)  # the LLR of a proposed bit, which no search can afford to flip


def _mask(*spans: tuple[int, int]) -> int:
    """Return a mask over a squitter's data field, from the first bit and width of each span."""
    return sum(((1 << width) - 1) << 56 - first - width for first, width in spans)


# The bits that keep changing, and so are not proposed, in each kind of squitter. They are the low
# bits of the altitude and the position, or of the speeds, the vertical rate and the GNSS height.
CHANGING = np.zeros(SQUITTER_KINDS, np.int64)
CHANGING[[EVEN_POSITION, ODD_POSITION]] = _mask((18, 2), (29, 10), (46, 10))
CHANGING[VELOCITY] = _mask((22, 2), (33, 2), (43, 3), (54, 2))
# The boundaries of the fields whose other values are tried as rivals.
REPLY_FIELDS = np.array([5, 13, 19, 32])
SQUITTER_FIELDS = np.array([32, 40, 52, 64, 76, 88])

Prediction = Record


def new_prediction() -> Prediction:
    """Make the workspace for one prediction."""
    return record(
        search=new_search().dtype,  # over the bits that are not proposed
        llr=("f4", LONG_BITS),
        flip_costs=("f4", LONG_BITS),
        parity_costs=("f4", (3, 256)),  # by byte of the parity and by mask of its flipped bits
    )


@kernel
def tabulate_flip_costs(word: Array, llr: Array, prediction: Prediction) -> None:
    """Tabulate the cost of flipping each bit of `word`, and each set of its parity bits."""
    costs, tables = prediction.flip_costs, prediction.parity_costs
    for b in range(len(word)):
        costs[b] = llr[b] if word[b] else -llr[b]
    for byte in range(3):
        for flips in range(1, 256):
            lowest = costs[len(word) - 1 - 8 * byte - trailing_zeros(flips)]
            tables[byte, flips] = tables[byte, flips & flips - 1] + lowest


@kernel
def parity_cost(flips: int, prediction: Prediction) -> float:
    tables = prediction.parity_costs
    return tables[0, flips & 255] + tables[1, flips >> 8 & 255] + tables[2, flips >> 16 & 255]


@kernel
def beats_rivals(word: Array, fields: Array, llr: Array, prediction: Prediction) -> bool:
    """Return whether the soft bits favour `word` over each valid word that differs in one field."""
    tabulate_flip_costs(word, llr, prediction)
    syndromes = CRC24_BIT_SYNDROMES[LONG_BITS - len(word) :]
    for n in range(len(fields) - 1):
        parity, cost = 0, 0.0
        for step in range(1, 1 << fields[n + 1] - fields[n]):  # A Gray code flips one bit a step.
            place = trailing_zeros(step)
            bit, is_flipped = fields[n] + place, (step ^ step >> 1) >> place & 1
            parity ^= syndromes[bit]
            cost += prediction.flip_costs[bit] * (2 * is_flipped - 1)
            if cost + parity_cost(parity, prediction) < MIN_LEAD:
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
    budget = REPLY_HEAD + REPLY_REST - log_known
    for entry in range(cache.count):
        aircraft = cache.aircraft[entry]
        for kind in range(REPLY_KINDS):
            last, age_ns = recall(aircraft.replies[kind], now_ns)
            if age_ns > MAX_AGE_NS:
                continue
            errors, cost = last ^ received, 0.0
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
        or cost_of(word, search, 19, SHORT_BITS) > REPLY_REST - log_known
        or not beats_rivals(word, REPLY_FIELDS, llr, prediction)
    ):
        return False
    address = crc24_syndrome(word)
    for other in cache.addresses[: cache.count]:  # Others may have the same altitude or squawk.
        if other != address and parity_cost(other ^ address, prediction) < MIN_LEAD:
            return False
    return True


@kernel
def predict_squitter(
    llr: Array, cache: AddressCache, now_ns: int, max_candidates: int, search: Search,
    prediction: Prediction,
) -> bool:  # fmt: skip
    """Return whether the soft bits repeat an aircraft's last DF17, but for its CHANGING bits."""
    entry, word = nearest_address(cache, search, now_ns), search.bits
    if entry == NONE:
        return False
    aircraft, rest = cache.aircraft[entry], prediction.search
    for kind in range(SQUITTER_KINDS):
        last, age_ns = recall(aircraft.squitters[kind], now_ns)
        if age_ns > MAX_AGE_NS:
            continue
        changing = CHANGING[kind]
        write_field(word, 0, 32, 17 << 27 | aircraft.capability << 24 | cache.addresses[entry])
        write_field(word, 32, 56, last)
        proposed = 0
        for b in range(LONG_BITS):
            if b >= LONG_BITS - PARITY_BITS or changing >> min(87 - b, 63) & 1:
                word[b], prediction.llr[b] = search.hard[b], llr[b]
            else:
                prediction.llr[b], proposed = CERTAIN if word[b] else -CERTAIN, proposed + (b >= 32)
        hard_decisions(prediction.llr, rest)
        base_cost = cost_of(word, rest, 0, LONG_BITS)
        if (
            cost_of(word, search, 0, 32) < KNOWN_ADDRESS
            and cost_of(word, search, 32, LONG_BITS) - base_cost < SQUITTER_PROPOSED * proposed
            and base_cost < SQUITTER_REST
            and chase_search(
                word, 32, SQUITTER_REST - base_cost, cache.bloom[:0], max_candidates, rest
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
    if len(llr) == SHORT_BITS:
        return predict_reply(llr, cache, now_ns, log_known, search, prediction)
    return predict_squitter(llr, cache, now_ns, max_candidates, search, prediction)
