"""The ICAO address cache: recently seen aircraft, with their altitudes, squawks and callsigns.

Live frames and those from the spill may be decoded in turn, minutes apart in capture time. So each
value that changes in flight is kept twice, and a frame is judged by the one nearer its own time.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_decoder.modes.bits import read_field
from coherer_dsp.modes.address import EMERGENCY_STATUS

CAPACITY = 2048  # an hour of a busy sky, so that frames back from the spill find their aircraft
BLOOM_SIZE = 1 << 14
EXPIRY_NS = 60 * 10**9
CONFIRM_NS = 5 * 10**9  # two all-call replies this close together make an aircraft known
SAME_BURST_NS = 120_000  # two that are closer than this are one burst seen twice, or its reflection
CLIMB_STEPS_PER_S = 4  # 6,000 ft a minute, in steps of 25 ft
ALTITUDE_SLACK_STEPS = 4
CLIMB_EVIDENCE_S = 10.0  # a longer climb allows so many altitudes that a match says little
LATE_NS = 2 * 10**9  # a message this much older than the newest of its kind came from the spill
MAX_INTERROGATOR_COUNT = 500  # the most that an interrogator code is favoured over an unseen one
FIRST_SQUITTER_COUNT = 10  # code 0 is favoured from the start, since every transponder sends it
SQUITTER_NS = 15 * 10**9  # for which no reply overrules a squitter's altitude
SQUAWK_NS = 30 * 10**9  # for which a squawk is evidence against a reply with a neighbour's
NEIGHBOUR_BITS = 3  # in which the addresses of neighbours may differ
NEIGHBOUR_COST = 20.0  # nats. Interference flips surer bits than noise does, so this is generous.
IDENTIFICATION = 0x20  # the first byte of the Comm-B register that holds a callsign
NONE = -1
REPLY_KINDS, SQUITTER_KINDS = 3, 7  # of message, whose last is kept: see `kind_of`
# The other values that are kept: an altitude in steps of 25 ft, one that came with a full CRC, and
# a squawk as sent.
ALTITUDE, SQUITTER_ALTITUDE, SQUAWK = (REPLY_KINDS + SQUITTER_KINDS + n for n in range(3))
KINDS = SQUAWK + 1
NEWEST, LATE = 0, 1

AIRCRAFT = np.dtype(
    [
        ("first_ns", "i8"),
        ("last_ns", "i8"),
        ("callsign", "i8"),  # as its last squitter had it, or NONE
        # By kind, NEWEST and LATE: a short reply, a squitter's 56 bits of message, or a code.
        ("values", "i8", (KINDS, 2)),
        ("values_ns", "i8", (KINDS, 2)),
        ("capability", "i4"),  # as its last DF11 or DF17 had it, or NONE
        ("confirmed", "?"),
    ],
    align=True,
)


AddressCache = Record


def new_cache() -> AddressCache:
    cache = record(
        count="i8",
        addresses=("i4", CAPACITY),  # apart from the rest, so that a search of them vectorises
        aircraft=(AIRCRAFT, CAPACITY),
        bloom=("u1", BLOOM_SIZE),  # a counting Bloom filter, whose hash is the low bits
        interrogator_counts=("f4", 128),  # how often each code was received cleanly
    )
    cache.interrogator_counts[0] = FIRST_SQUITTER_COUNT
    return cache


@kernel
def count_interrogator(cache: AddressCache, code: int) -> None:
    """Count a code. Halving every count at the limit keeps their ratios, and forgets old radars."""
    counts = cache.interrogator_counts
    counts[code] += 1
    if counts[code] >= MAX_INTERROGATOR_COUNT:
        for other in range(len(counts)):
            counts[other] /= 2


@kernel
def entry_of(cache: AddressCache, address: int) -> int:
    if not cache.bloom[address & BLOOM_SIZE - 1]:
        return NONE
    wanted, addresses, found = np.int32(address), cache.addresses, np.int32(0)
    for n in range(cache.count):
        found |= np.int32(n + 1) if addresses[n] == wanted else np.int32(0)
    return int(found) - 1


@kernel
def is_known(aircraft: Record, now_ns: int) -> bool:
    return bool(
        aircraft.confirmed and aircraft.first_ns - EXPIRY_NS < now_ns < aircraft.last_ns + EXPIRY_NS
    )


@kernel
def known_entry(cache: AddressCache, address: int, now_ns: int) -> int:
    entry = entry_of(cache, address)
    return entry if entry != NONE and is_known(cache.aircraft[entry], now_ns) else NONE


@kernel
def count_known(cache: AddressCache, now_ns: int) -> int:
    known = 0
    for n in range(cache.count):
        known += is_known(cache.aircraft[n], now_ns)
    return known


@kernel
def insert(cache: AddressCache, address: int, now_ns: int) -> int:
    """Make an entry. If the cache is full, it replaces the least recently seen address."""
    entry = cache.count
    if entry < CAPACITY:
        cache.count += 1
    else:
        entry = 0
        for n in range(CAPACITY):
            if cache.aircraft[n].last_ns < cache.aircraft[entry].last_ns:
                entry = n
        cache.bloom[cache.addresses[entry] & BLOOM_SIZE - 1] -= 1
    cache.addresses[entry] = address
    cache.bloom[address & BLOOM_SIZE - 1] += 1
    aircraft = cache.aircraft[entry]
    aircraft.first_ns = aircraft.last_ns = now_ns
    aircraft.callsign = aircraft.capability = NONE
    for kind in range(KINDS):
        for era in (NEWEST, LATE):
            aircraft.values[kind, era] = NONE
            aircraft.values_ns[kind, era] = now_ns - 10**6 * EXPIRY_NS
    aircraft.confirmed = False
    return int(entry)


@kernel
def keep(aircraft: Record, kind: int, value: int, now_ns: int) -> None:
    era = LATE if now_ns < aircraft.values_ns[kind, NEWEST] - LATE_NS else NEWEST
    aircraft.values[kind, era], aircraft.values_ns[kind, era] = value, now_ns


@kernel
def recall(aircraft: Record, kind: int, now_ns: int) -> tuple[int, int]:
    """The value of a kind that is nearest in time, or NONE, and how far away it is in ns."""
    newest_ns = abs(now_ns - aircraft.values_ns[kind, NEWEST])
    late_ns = abs(now_ns - aircraft.values_ns[kind, LATE])
    return aircraft.values[kind, LATE if late_ns < newest_ns else NEWEST], min(newest_ns, late_ns)


@kernel
def altitude_steps(bits: Array) -> int:
    """The altitude in a message, if it has one in steps of 25 ft, or NONE."""
    df = read_field(bits, 0, 5)
    if df in (0, 4, 16, 20) and not bits[25] and bits[27]:
        return read_field(bits, 19, 6) << 5 | bits[26] << 4 | read_field(bits, 28, 4)
    if df == 17 and 9 <= read_field(bits, 32, 5) <= 18 and bits[47]:
        return read_field(bits, 40, 7) << 4 | read_field(bits, 48, 4)
    return NONE


@kernel
def consistency(aircraft: Record, bits: Array, now_ns: int) -> int:
    """1 if the altitude or squawk agrees with the aircraft's last, -1 if not, 0 if unknown."""
    df = read_field(bits, 0, 5)
    if df in (5, 21):
        squawk, _ = recall(aircraft, SQUAWK, now_ns)
        if squawk == NONE:
            return 0
        return 1 if squawk == read_field(bits, 19, 13) else -1
    steps, (altitude, age_ns) = altitude_steps(bits), recall(aircraft, ALTITUDE, now_ns)
    if altitude == NONE or (steps == NONE and df in (11, 17, 18)):
        return 0
    climb_s = (abs(steps - altitude) - ALTITUDE_SLACK_STEPS) / CLIMB_STEPS_PER_S
    if steps == NONE or climb_s > age_ns * 1e-9:
        return -1
    return 1 if climb_s <= CLIMB_EVIDENCE_S else 0


@kernel
def agreement(aircraft: Record, bits: Array, now_ns: int) -> int:
    """A reply's `consistency`, with its callsign too, and without a squawk that may be old."""
    df, verdict = read_field(bits, 0, 5), consistency(aircraft, bits, now_ns)
    if df in (5, 21) and verdict < 0 and recall(aircraft, SQUAWK, now_ns)[1] > SQUAWK_NS:
        verdict = 0
    if df >= 20 and aircraft.callsign != NONE and read_field(bits, 32, 8) == IDENTIFICATION:
        return 1 if aircraft.callsign == read_field(bits, 40, 48) and verdict >= 0 else -1
    return verdict


@kernel
def contradicts_squitter(aircraft: Record, bits: Array, now_ns: int) -> bool:
    """Whether a reply's altitude is at odds with one that a squitter gave lately."""
    recent = recall(aircraft, SQUITTER_ALTITUDE, now_ns)[1] < SQUITTER_NS
    return recent and consistency(aircraft, bits, now_ns) < 0


@kernel
def is_neighbours(
    cache: AddressCache, entry: int, bits: Array, abs_llr: Array, now_ns: int
) -> bool:
    """Whether a reply suits an aircraft with a nearby address better than it suits its own.

    A wrong parity bit changes the same bit of the address, and fleets have consecutive addresses.
    """
    aircraft = cache.aircraft[entry]
    own = agreement(aircraft, bits, now_ns)
    if own > 0:
        return False
    # Against a squitter's altitude, it is enough that the neighbour is not contradicted.
    against_squitter = (
        read_field(bits, 0, 5) in (0, 4, 16, 20)
        and read_field(bits, 19, 13) != 0
        and contradicts_squitter(aircraft, bits, now_ns)
    )
    for other in range(cache.count):
        apart, count, cost = cache.addresses[other] ^ cache.addresses[entry], 0, 0.0
        while apart and count <= NEIGHBOUR_BITS:
            count, cost = count + 1, cost + abs_llr[len(bits) - 1 - trailing_zeros(apart)]
            apart &= apart - 1
        near = cost < NEIGHBOUR_COST or (own < 0 and count <= 2)
        if near and 0 < count <= NEIGHBOUR_BITS and is_known(cache.aircraft[other], now_ns):
            least = 0 if against_squitter and count == 1 else 1
            if agreement(cache.aircraft[other], bits, now_ns) >= least:
                return True
    return False


@kernel
def kind_of(bits: Array) -> int:
    """DF0, 4 and 5; then even and odd position, velocity, identification and three of status."""
    df = read_field(bits, 0, 5)
    if df != 17:
        return max(df - 3, 0) if df <= 5 else NONE
    type_code = read_field(bits, 32, 5)
    if 9 <= type_code <= 18:
        return REPLY_KINDS + bits[53]
    for n, highest in enumerate((19, 4, 28, 29, 31)):
        if type_code == highest or type_code < highest == 4:
            return REPLY_KINDS + 2 + n
    return NONE


@kernel
def remember(aircraft: Record, bits: Array, now_ns: int) -> None:
    """Keep a message's altitude, squawk or callsign, and the message as its kind's last."""
    df, steps, kind = read_field(bits, 0, 5), altitude_steps(bits), kind_of(bits)
    if df in (11, 17):
        aircraft.capability = read_field(bits, 5, 3)
    elif steps != NONE and contradicts_squitter(aircraft, bits, now_ns):
        return
    if kind != NONE:
        keep(aircraft, kind, read_field(bits, 32 if df == 17 else 0, 56), now_ns)
    if steps != NONE:
        if df == 17:
            keep(aircraft, SQUITTER_ALTITUDE, steps, now_ns)
        keep(aircraft, ALTITUDE, steps, now_ns)
    elif df in (5, 21):
        keep(aircraft, SQUAWK, read_field(bits, 19, 13), now_ns)
    elif df == 17 and 1 <= read_field(bits, 32, 5) <= 4:
        aircraft.callsign = read_field(bits, 40, 48)
    elif df == 17 and read_field(bits, 32, 8) == EMERGENCY_STATUS and read_field(bits, 43, 13):
        keep(aircraft, SQUAWK, read_field(bits, 43, 13), now_ns)


@kernel
def note_address(cache: AddressCache, address: int, evidence: int, now_ns: int) -> int:
    """Note that a burst named an address, and return its entry.

    `evidence` is 2 if the burst alone confirms the address, or 1 if two such bursts do.
    """
    entry = entry_of(cache, address)
    if entry == NONE:
        entry = insert(cache, address, now_ns)
    aircraft = cache.aircraft[entry]
    if not is_known(aircraft, now_ns):
        if evidence < 2 and aircraft.confirmed and now_ns < aircraft.first_ns:
            return entry  # a late burst must not undo what has been confirmed since
        again = SAME_BURST_NS < abs(now_ns - aircraft.last_ns) < CONFIRM_NS
        aircraft.confirmed = evidence == 2 or again
    aircraft.first_ns = min(aircraft.first_ns, now_ns)
    aircraft.last_ns = max(aircraft.last_ns, now_ns)
    return entry


@kernel
def add(cache: AddressCache, address: int, bits: Array, evidence: int, now_ns: int) -> None:
    """Add a message. A reply that the cache validated has no `evidence`, and renews no entry."""
    entry = note_address(cache, address, evidence, now_ns) if evidence else entry_of(cache, address)
    if entry != NONE:
        remember(cache.aircraft[entry], bits, now_ns)
