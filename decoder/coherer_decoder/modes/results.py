"""The outcome so far of decoding each frame of a batch."""

import math

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import address_cache
from coherer_decoder.modes.address_cache import NO_PROOF, SURE_PROOF, WEAK_PROOF, AddressCache
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.correction import cost_of
from coherer_dsp.modes.address import announced_target
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_dsp.modes.formats import LONG_BITS

RESULT = np.dtype(
    [
        ("news", "i8"),  # the address cache's count of news, when the frame was last tried
        ("shift", "f4"),  # samples from the frame's start to the message's
        ("level", "f4"),
        ("hard_cost", "f4"),  # the cost in nats of the hard decisions that `target` came from
        ("carrier_hz", "f4"),  # the burst's offset, or NaN if it was not measured
        ("certainty", "f4"),  # the probability of a DF11's interrogator code, or 1 in other formats
        ("target", "u4"),  # with no message, the address that the best hard decisions point to
        ("overlaps", "u2"),  # the messages to subtract, as `find_overlaps` gives them
        ("length", "u1"),  # in bits, or 0 if there is no message
        ("corrected", "u1"),  # the number of bits that differ from the hard decisions
        ("least_effort", "u1"),  # that detects this frame and all that were subtracted from it
        ("cancellations", "u1"),  # the tries that had more messages to subtract than the one before
        ("retries", "u1"),  # the tries that followed news of the burst's likely sender
        ("tried", "?"),  # Demodulation has been tried, or cannot be.
        ("is_hint", "?"),  # The bits are only a weak proof of their address, with a certainty of 0.
        ("cached", "?"),
        ("bits", "u1", LONG_BITS),
    ],
    align=True,
)
MAX_HARD_COST = 100.0  # No hard decisions cost this much, since each costs at most ln 2.
# No parity covers a DF11's interrogator code. A DF11 whose code is less probable than this makes
# its aircraft known and is subtracted from other bursts, but is not output as a message.
MIN_CERTAINTY = 0.993  # About 1 message in 5,000 then has a wrong code, and 0.98 doubles that.
# A DF11's code is counted only if its hard decisions cost under this many nats, so that wrong codes
# do not raise their own prior.
MAX_COUNTED_COST = 0.1


@kernel
def is_exact(result: Record) -> bool:
    """Return whether the result is a message all of whose bits can be trusted."""
    return bool(result.length and result.certainty >= MIN_CERTAINTY)


@kernel
def store_outcome(found: bool, length: int, search: Record, result: Record) -> None:
    """Store the message that the search found, or else the address that its hard decisions give."""
    if result.length and (not found or search.is_hint):
        return
    if not math.isnan(search.carrier_hz) or found:
        result.carrier_hz = search.carrier_hz
    hard = search.hard[:length]
    hard_cost = cost_of(hard, search, 0, length)
    bits = search.bits[:length] if found else hard
    df = read_field(bits, 0, 5)
    if found or (
        hard_cost < result.hard_cost
        and df in (0, 4, 5, 16, 20, 21)
        and (df >= 16) == (length == LONG_BITS)
    ):
        result.hard_cost = hard_cost
        result.target = announced_target(bits) if df in (11, 17, 18) else crc24_syndrome(bits)
    if found:
        corrected = 0
        for b in range(length):
            result.bits[b] = bits[b]
            corrected += bits[b] != hard[b]
        result.length, result.corrected = length, corrected
        result.certainty = 0 if search.is_hint else search.code_probability if df == 11 else 1
        result.is_hint, result.cached = search.is_hint, False


@kernel
def cache_message(cache: AddressCache, result: Record, now_ns: int) -> None:
    """Add a message to the address cache.

    Even a corrected DF17 proves its address, since a new aircraft's needs odds of 15,000 to 1.
    """
    bits = result.bits[: result.length]
    df = read_field(bits, 0, 5)
    proof = SURE_PROOF if df == 17 else NO_PROOF
    if df == 11:
        code = crc24_syndrome(bits)
        if result.corrected == 0:
            proof = SURE_PROOF if code == 0 and is_exact(result) else WEAK_PROOF
        if result.hard_cost < MAX_COUNTED_COST:
            address_cache.count_interrogator(cache, code)
    if result.is_hint:
        address_cache.note_address(cache, result.target, WEAK_PROOF, now_ns)
    elif df != 18:  # A DF18's sender has no transponder, and its address may not be an aircraft's.
        address_cache.add(cache, result.target, bits, proof, now_ns)
    if not math.isnan(result.carrier_hz):
        address_cache.note_carrier(cache, result.target, result.carrier_hz)
    result.cached = True
