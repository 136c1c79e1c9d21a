"""The ICAO address cache: recently seen aircraft, with their altitudes, squawks and callsigns.

Live frames and frames from the spill may be decoded in turn, minutes apart in capture time. So each
value that changes in flight is kept twice, and a frame is judged by the copy nearer its own time.
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_decoder.modes import priors
from coherer_decoder.modes.bits import read_field
from coherer_dsp.modes.formats import EMERGENCY_STATUS, IDENTIFICATION_REGISTER

CAPACITY = 2048  # an hour of a busy sky, so that frames back from the spill find their aircraft
BLOOM_SIZE = 1 << 14  # Even with a full cache, the filter rejects 7 in 8 unknown addresses.
EXPIRY_NS = 60 * 10**9  # Each address that is kept longer is one more that noise can match.
LONG_AGO_NS = 10**6 * EXPIRY_NS  # the age of a value that has never been received
CONFIRM_NS = 5 * 10**9  # Two all-call replies this close together make an aircraft known.
SAME_BURST_NS = 120_000  # Two that are closer than this are one burst seen twice, or its echo.
# An altitude is consistent with the last if this rate of climb, plus this slack, can explain the
# difference. Both are in steps of 25 ft, and the rate is 6,000 ft a minute.
CLIMB_STEPS_PER_S, ALTITUDE_SLACK_STEPS = 4, 4
CLIMB_EVIDENCE_S = 10.0  # A longer climb allows so many altitudes that a match says little.
LATE_NS = 2 * 10**9  # A message this much older than the newest of its kind came from the spill.
MAX_INTERROGATOR_COUNT = 500  # the most that an interrogator code is favoured over an unseen code
FIRST_SQUITTER_COUNT = 10  # Code 0 is favoured from the start, since every transponder sends it.
SQUITTER_ALTITUDE_NS = 15 * 10**9  # For this long, no reply overrules a squitter's altitude.
SQUAWK_NS = 30 * 10**9  # For this long, a squawk is evidence against a reply with another squawk.
# Neighbours are aircraft whose addresses differ in up to this many bits. A reply may be a
# neighbour's if flipping those bits costs under NEIGHBOUR_COST nats. That is generous, since
# interference flips surer bits than noise does.
NEIGHBOUR_BITS, NEIGHBOUR_COST = 3, 20.0
# A reply that contradicts its own aircraft may be a neighbour's within this many bits, at any cost.
CLOSE_NEIGHBOUR_BITS = 2
SAME_CARRIER_HZ = np.float32(5e3)  # Two measurements of a weak carrier seldom differ by more.
NONE = -1

# How well a burst proves that its address is an aircraft's. Two weak proofs count as a sure one.
NO_PROOF, WEAK_PROOF, SURE_PROOF = range(3)
# How a message compares with what its aircraft last sent.
CONTRADICTS, UNDECIDED, AGREES = -1, 0, 1

# The kinds of message of which the last is kept, for prediction.
REPLY_KINDS = 3  # DF0, DF4 and DF5
SQUITTER_KINDS = 7
EVEN_POSITION, ODD_POSITION, VELOCITY, IDENTITY, STATUS, TARGET_STATE, OPERATIONAL_STATUS = range(7)
SQUITTER_KIND_BY_TYPE_CODE = np.full(32, NONE)
SQUITTER_KIND_BY_TYPE_CODE[:5], SQUITTER_KIND_BY_TYPE_CODE[9:19] = IDENTITY, EVEN_POSITION
SQUITTER_KIND_BY_TYPE_CODE[[19, 28, 29, 31]] = VELOCITY, STATUS, TARGET_STATE, OPERATIONAL_STATUS

# A value as it was in the newest message and in the last message from the spill, or else NONE.
HISTORY = np.dtype([("newest", "i8"), ("newest_ns", "i8"), ("late", "i8"), ("late_ns", "i8")])
AIRCRAFT = np.dtype(
    [
        ("first_ns", "i8"),
        ("last_ns", "i8"),
        ("callsign", "i8"),  # as its last squitter had it, or NONE
        ("replies", HISTORY, REPLY_KINDS),  # all 56 bits of each
        ("squitters", HISTORY, SQUITTER_KINDS),  # the data field of each
        ("altitude", HISTORY),  # in steps of 25 ft
        ("squitter_altitude", HISTORY),  # the same, from DF17 only, which has a full CRC
        ("squawk", HISTORY),  # the 13 bits as they were sent
        ("capability", "i4"),  # as its last DF11 or DF17 had it, or NONE
        ("kinds", "u4"),  # a mask of the kinds of message that it has added to the priors
        ("confirmed", "?"),
    ],
    align=True,
)

AddressCache = Record


def new_cache() -> AddressCache:
    cache = record(
        count="i8",
        addresses=("i4", CAPACITY),  # apart from the rest, so that a search of them vectorises
        carriers_hz=("f4", CAPACITY),  # each aircraft's last measured offset, or NaN
        news="i8",  # counts the times that an aircraft became known, or sent a new kind of message
        last_news=("i8", CAPACITY),  # that count, just after each aircraft last raised it
        aircraft=(AIRCRAFT, CAPACITY),
        bloom=("u1", BLOOM_SIZE),  # a counting Bloom filter, whose hash is the low bits
        interrogator_counts=("f4", 128),  # how often each code was received cleanly
        priors=(priors.PRIOR, priors.KINDS),
    )
    cache.interrogator_counts[0] = FIRST_SQUITTER_COUNT
    return cache


@kernel
def count_interrogator(cache: AddressCache, code: int) -> None:
    """Count an interrogator code. At the limit all counts are halved, which forgets old radars."""
    counts = cache.interrogator_counts
    counts[code] += 1
    if counts[code] >= MAX_INTERROGATOR_COUNT:
        for other in range(len(counts)):
            counts[other] /= 2


@kernel
def entry_of(cache: AddressCache, address: int) -> int:
    """Return the index of the address's entry, confirmed or not, or NONE."""
    if not cache.bloom[address & BLOOM_SIZE - 1]:
        return NONE
    wanted, addresses, found = np.int32(address), cache.addresses, np.int32(0)
    for n in range(cache.count):  # With no early exit, this loop vectorises.
        found |= np.int32(n + 1) if addresses[n] == wanted else np.int32(0)
    return int(found) - 1


@kernel
def is_known(aircraft: Record, now_ns: int) -> bool:
    """Return whether the aircraft is confirmed, and `now_ns` is near the span of its messages."""
    return bool(
        aircraft.confirmed and aircraft.first_ns - EXPIRY_NS < now_ns < aircraft.last_ns + EXPIRY_NS
    )


@kernel
def known_entry(cache: AddressCache, address: int, now_ns: int) -> int:
    """Return the index of the address's entry if its aircraft is known, or else NONE."""
    entry = entry_of(cache, address)
    return entry if entry != NONE and is_known(cache.aircraft[entry], now_ns) else NONE


@kernel
def count_known(cache: AddressCache, now_ns: int) -> int:
    known = 0
    for n in range(cache.count):
        known += is_known(cache.aircraft[n], now_ns)
    return known


@kernel
def clear(history: Record, now_ns: int) -> None:
    history.newest = history.late = NONE
    history.newest_ns = history.late_ns = now_ns - LONG_AGO_NS


@kernel
def store(history: Record, value: int, now_ns: int) -> None:
    if now_ns < history.newest_ns - LATE_NS:
        history.late, history.late_ns = value, now_ns
    else:
        history.newest, history.newest_ns = value, now_ns


@kernel
def recall(history: Record, now_ns: int) -> tuple[int, int]:
    """Return the value that is nearer `now_ns`, or NONE, and its distance in time."""
    newest_ns, late_ns = abs(now_ns - history.newest_ns), abs(now_ns - history.late_ns)
    return history.late if late_ns < newest_ns else history.newest, min(newest_ns, late_ns)


@kernel
def insert(cache: AddressCache, address: int, now_ns: int) -> int:
    """Make an entry and return its index. A full cache evicts the least recently seen address."""
    entry = cache.count
    if entry < CAPACITY:
        cache.count += 1
    else:
        entry = 0
        for n in range(CAPACITY):
            if cache.aircraft[n].last_ns < cache.aircraft[entry].last_ns:
                entry = n
        cache.bloom[cache.addresses[entry] & BLOOM_SIZE - 1] -= 1
    cache.addresses[entry], cache.carriers_hz[entry] = address, np.nan
    cache.last_news[entry] = 0
    cache.bloom[address & BLOOM_SIZE - 1] += 1
    aircraft = cache.aircraft[entry]
    aircraft.first_ns = aircraft.last_ns = now_ns
    aircraft.callsign = aircraft.capability = NONE
    for kind in range(REPLY_KINDS):
        clear(aircraft.replies[kind], now_ns)
    for kind in range(SQUITTER_KINDS):
        clear(aircraft.squitters[kind], now_ns)
    clear(aircraft.altitude, now_ns)
    clear(aircraft.squitter_altitude, now_ns)
    clear(aircraft.squawk, now_ns)
    aircraft.confirmed, aircraft.kinds = False, 0
    return int(entry)


@kernel
def altitude_steps(bits: Array) -> int:
    """Return a message's altitude, if it has one that is coded in steps of 25 ft, or else NONE."""
    df = read_field(bits, 0, 5)
    if df in (0, 4, 16, 20) and not bits[25] and bits[27]:  # These are the M and Q bits.
        return read_field(bits, 19, 6) << 5 | bits[26] << 4 | read_field(bits, 28, 4)
    if df == 17 and 9 <= read_field(bits, 32, 5) <= 18 and bits[47]:  # This is the Q bit.
        return read_field(bits, 40, 7) << 4 | read_field(bits, 48, 4)
    return NONE


@kernel
def consistency(aircraft: Record, bits: Array, now_ns: int) -> int:
    """Compare a message's altitude or squawk with the aircraft's last.

    Return AGREES, CONTRADICTS or UNDECIDED.
    """
    df = read_field(bits, 0, 5)
    if df in (5, 21):
        squawk, _ = recall(aircraft.squawk, now_ns)
        if squawk == NONE:
            return UNDECIDED
        return AGREES if squawk == read_field(bits, 19, 13) else CONTRADICTS
    steps, (altitude, age_ns) = altitude_steps(bits), recall(aircraft.altitude, now_ns)
    if altitude == NONE or (steps == NONE and df in (11, 17, 18)):
        return UNDECIDED
    climb_s = (abs(steps - altitude) - ALTITUDE_SLACK_STEPS) / CLIMB_STEPS_PER_S
    if steps == NONE or climb_s > age_ns * 1e-9:
        return CONTRADICTS
    return AGREES if climb_s <= CLIMB_EVIDENCE_S else UNDECIDED


@kernel
def reply_consistency(aircraft: Record, bits: Array, now_ns: int) -> int:
    """Return a reply's `consistency`, but count its callsign too, and hold no old squawk to it."""
    df, verdict = read_field(bits, 0, 5), consistency(aircraft, bits, now_ns)
    if df in (5, 21) and verdict == CONTRADICTS and recall(aircraft.squawk, now_ns)[1] > SQUAWK_NS:
        verdict = UNDECIDED
    has_callsign = df >= 20 and read_field(bits, 32, 8) == IDENTIFICATION_REGISTER
    if has_callsign and aircraft.callsign != NONE:
        same = aircraft.callsign == read_field(bits, 40, 48)
        return AGREES if same and verdict != CONTRADICTS else CONTRADICTS
    return verdict


@kernel
def contradicts_squitter(aircraft: Record, bits: Array, now_ns: int) -> bool:
    """Return whether a reply's altitude contradicts one that a recent squitter gave."""
    recent = recall(aircraft.squitter_altitude, now_ns)[1] < SQUITTER_ALTITUDE_NS
    return recent and consistency(aircraft, bits, now_ns) == CONTRADICTS


@kernel
def fits_neighbour_better(
    cache: AddressCache, entry: int, bits: Array, abs_llr: Array, now_ns: int
) -> bool:
    """Return whether a reply fits an aircraft with a nearby address better than it fits `entry`.

    A wrong parity bit changes the same bit of the address, and fleets have consecutive addresses.
    """
    aircraft = cache.aircraft[entry]
    own = reply_consistency(aircraft, bits, now_ns)
    if own == AGREES:
        return False
    # If the reply contradicts a squitter's altitude, a neighbour one bit away need only not be
    # contradicted itself.
    against_squitter = (
        read_field(bits, 0, 5) in (0, 4, 16, 20)
        and read_field(bits, 19, 13) != 0
        and contradicts_squitter(aircraft, bits, now_ns)
    )
    for other in range(cache.count):
        differing, count, cost = cache.addresses[other] ^ cache.addresses[entry], 0, 0.0
        while differing and count <= NEIGHBOUR_BITS:
            count, cost = count + 1, cost + abs_llr[len(bits) - 1 - trailing_zeros(differing)]
            differing &= differing - 1
        near = cost < NEIGHBOUR_COST or (own == CONTRADICTS and count <= CLOSE_NEIGHBOUR_BITS)
        if near and 0 < count <= NEIGHBOUR_BITS and is_known(cache.aircraft[other], now_ns):
            needed = UNDECIDED if against_squitter and count == 1 else AGREES
            if reply_consistency(cache.aircraft[other], bits, now_ns) >= needed:
                return True
    return False


@kernel
def store_message(aircraft: Record, bits: Array, now_ns: int) -> None:
    """Store a message as the last of its kind, and store its altitude, squawk or callsign."""
    df, steps = read_field(bits, 0, 5), altitude_steps(bits)
    if df in (11, 17):
        aircraft.capability = read_field(bits, 5, 3)
    elif steps != NONE and contradicts_squitter(aircraft, bits, now_ns):
        return
    if df <= 5:
        store(aircraft.replies[max(df - 3, 0)], read_field(bits, 0, 56), now_ns)
    elif df == 17:
        kind = SQUITTER_KIND_BY_TYPE_CODE[read_field(bits, 32, 5)]
        if kind == EVEN_POSITION and bits[53]:
            kind = ODD_POSITION
        if kind != NONE:
            store(aircraft.squitters[kind], read_field(bits, 32, 56), now_ns)
    if steps != NONE:
        if df == 17:
            store(aircraft.squitter_altitude, steps, now_ns)
        store(aircraft.altitude, steps, now_ns)
    elif df in (5, 21):
        store(aircraft.squawk, read_field(bits, 19, 13), now_ns)
    elif df == 17 and 1 <= read_field(bits, 32, 5) <= 4:
        aircraft.callsign = read_field(bits, 40, 48)
    elif df == 17 and read_field(bits, 32, 8) == EMERGENCY_STATUS and read_field(bits, 43, 13):
        store(aircraft.squawk, read_field(bits, 43, 13), now_ns)


@kernel
def note_news(cache: AddressCache, entry: int) -> None:
    cache.news += 1
    cache.last_news[entry] = cache.news


@kernel
def has_news(cache: AddressCache, since: int, address: int, carrier_hz: float) -> bool:
    """Return whether an aircraft with this address or this carrier has raised `news` `since`."""
    wanted, heard_hz, found = np.int32(address), np.float32(carrier_hz), False
    for n in range(cache.count if cache.news > since else 0):
        same_carrier = abs(cache.carriers_hz[n] - heard_hz) < SAME_CARRIER_HZ
        found |= (cache.last_news[n] > since) & ((cache.addresses[n] == wanted) | same_carrier)
    return found


@kernel
def note_address(cache: AddressCache, address: int, proof: int, now_ns: int) -> int:
    """Note that a burst gave WEAK_PROOF or SURE_PROOF of an address. Return the address's entry."""
    entry = entry_of(cache, address)
    if entry == NONE:
        entry = insert(cache, address, now_ns)
    aircraft = cache.aircraft[entry]
    if not is_known(aircraft, now_ns):
        if proof != SURE_PROOF and aircraft.confirmed and now_ns < aircraft.first_ns:
            return entry  # A burst from the spill must not undo a confirmation made since.
        again = SAME_BURST_NS < abs(now_ns - aircraft.last_ns) < CONFIRM_NS
        aircraft.confirmed = proof == SURE_PROOF or again
        if aircraft.confirmed:
            note_news(cache, entry)
    aircraft.first_ns = min(aircraft.first_ns, now_ns)
    aircraft.last_ns = max(aircraft.last_ns, now_ns)
    return entry


@kernel
def add(cache: AddressCache, address: int, bits: Array, proof: int, now_ns: int) -> None:
    """Add a message. A reply that only the cache validated is NO_PROOF, and renews no entry."""
    if proof == NO_PROOF:
        entry = entry_of(cache, address)
    else:
        entry = note_address(cache, address, proof, now_ns)
    if entry != NONE:
        aircraft, kind = cache.aircraft[entry], priors.kind_of(bits)
        store_message(aircraft, bits, now_ns)
        # Each aircraft counts once, so that a few strong aircraft do not decide the priors.
        if kind != 11 and not aircraft.kinds >> kind & 1:
            aircraft.kinds |= 1 << kind
            priors.learn(cache.priors[kind], bits)
            note_news(cache, entry)


@kernel
def note_carrier(cache: AddressCache, address: int, carrier_hz: float) -> None:
    entry = entry_of(cache, address)
    if entry != NONE:
        cache.carriers_hz[entry] = carrier_hz


@kernel
def carrier_evidence(cache: AddressCache, entry: int, carrier_hz: float) -> float:
    """Return the nats by which a burst's carrier singles out an aircraft, or 0 if it is another."""
    carriers_hz, heard_hz, alike, measured = cache.carriers_hz, np.float32(carrier_hz), 0, 0
    if not abs(carriers_hz[entry] - heard_hz) < SAME_CARRIER_HZ:
        return 0.0
    for n in range(cache.count):
        alike += abs(carriers_hz[n] - heard_hz) < SAME_CARRIER_HZ
        measured += not math.isnan(carriers_hz[n])
    return math.log(measured / alike)
