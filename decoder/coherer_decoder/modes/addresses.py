"""The aircraft that are known, and what each last said of itself."""

import numpy as np

from coherer_decoder.modes.parity import read_field
from coherer_queues.kernels import Array, Record, kernel, record

CAPACITY = 2048  # an hour of a busy sky, so that frames back from the spill find their aircraft
SIEVE_SIZE = 1 << 14
EXPIRY_NS = 60 * 10**9
CONFIRM_NS = 5 * 10**9  # two all-call replies this close together make an aircraft known
CLIMB_STEPS_PER_S = 4  # 6,000 ft a minute, in steps of 25 ft
ALTITUDE_SLACK_STEPS = 4
RADAR_CODE_MEMORY = 50  # the most that one radar's code is favoured over one never heard
NONE = -1

AIRCRAFT = np.dtype(
    [
        ("first_ns", "i8"),
        ("last_ns", "i8"),
        ("altitude_ns", "i8"),
        ("altitude", "i4"),  # in steps of 25 ft, or NONE
        ("squawk", "i4"),  # as sent, or NONE
        ("confirmed", "?"),
    ],
    align=True,
)


AddressBook = Record


def empty_book() -> AddressBook:
    book = record(
        count="i8",
        addresses=("i4", CAPACITY),  # apart from the rest, so that a search of them vectorises
        aircraft=(AIRCRAFT, CAPACITY),
        sieve=("u1", SIEVE_SIZE),  # by an address's low bits: how many entries have them
        radar_codes=("f4", 128),  # how often each was heard clearly
    )
    book.radar_codes[0] = RADAR_CODE_MEMORY  # every transponder sends code 0 unasked
    return book


@kernel
def entry_of(book: AddressBook, address: int) -> int:
    if not book.sieve[address & SIEVE_SIZE - 1]:
        return NONE
    wanted, addresses, found = np.int32(address), book.addresses, np.int32(0)
    for n in range(book.count):
        found |= np.int32(n + 1) if addresses[n] == wanted else np.int32(0)
    return int(found) - 1


@kernel
def is_known(aircraft: Record, now_ns: int) -> bool:
    return bool(
        aircraft.confirmed and aircraft.first_ns - EXPIRY_NS < now_ns < aircraft.last_ns + EXPIRY_NS
    )


@kernel
def known_entry(book: AddressBook, address: int, now_ns: int) -> int:
    entry = entry_of(book, address)
    return entry if entry != NONE and is_known(book.aircraft[entry], now_ns) else NONE


@kernel
def count_known(book: AddressBook, now_ns: int) -> int:
    known = 0
    for n in range(book.count):
        known += is_known(book.aircraft[n], now_ns)
    return known


@kernel
def add_entry(book: AddressBook, address: int, now_ns: int) -> int:
    """Enter an address, in place of the one heard longest ago if the book is full."""
    entry = book.count
    if entry < CAPACITY:
        book.count += 1
    else:
        entry = 0
        for n in range(CAPACITY):
            if book.aircraft[n].last_ns < book.aircraft[entry].last_ns:
                entry = n
        book.sieve[book.addresses[entry] & SIEVE_SIZE - 1] -= 1
    book.addresses[entry] = address
    book.sieve[address & SIEVE_SIZE - 1] += 1
    aircraft = book.aircraft[entry]
    aircraft.first_ns = aircraft.last_ns = now_ns
    aircraft.altitude = aircraft.squawk = NONE
    aircraft.confirmed = False
    return int(entry)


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
def agreement(aircraft: Record, bits: Array, now_ns: int) -> int:
    """1 if the altitude or squawk fits the aircraft, -1 if not, 0 if there is no telling."""
    df = read_field(bits, 0, 5)
    if df in (5, 21):
        if aircraft.squawk == NONE:
            return 0
        return 1 if aircraft.squawk == read_field(bits, 19, 13) else -1
    steps = altitude_steps(bits)
    if aircraft.altitude == NONE or (steps == NONE and df in (11, 17, 18)):
        return 0
    slack = ALTITUDE_SLACK_STEPS + CLIMB_STEPS_PER_S * abs(now_ns - aircraft.altitude_ns) * 1e-9
    return 1 if steps != NONE and abs(steps - aircraft.altitude) <= slack else -1


@kernel
def learn(book: AddressBook, address: int, bits: Array, proof: int, now_ns: int) -> None:
    """Note a message. `proof` is 2 if it alone proves its address, or 1 if two such do."""
    entry = entry_of(book, address)
    if entry == NONE:
        if proof == 0:
            return
        aircraft = book.aircraft[add_entry(book, address, now_ns)]
        aircraft.confirmed = proof == 2
    else:
        aircraft = book.aircraft[entry]
        if not is_known(aircraft, now_ns):
            again = abs(now_ns - aircraft.last_ns) < CONFIRM_NS
            aircraft.confirmed = proof == 2 or (proof == 1 and again)
    if proof:  # a reply that leans on the book cannot keep its own entry alive
        aircraft.first_ns = min(aircraft.first_ns, now_ns)
        aircraft.last_ns = max(aircraft.last_ns, now_ns)
    steps = altitude_steps(bits)
    if steps != NONE:
        aircraft.altitude, aircraft.altitude_ns = steps, now_ns
    elif read_field(bits, 0, 5) in (5, 21):
        aircraft.squawk = read_field(bits, 19, 13)
