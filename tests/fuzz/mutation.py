"""Seeded damage. Set COHERER_FUZZ=100 for a run a hundred times as long."""

import copy
import os
import random
import re

import numpy as np

EDGES = (
    0,
    1,
    -1,
    2,
    255,
    65535,
    2**31,
    2**32 - 1,
    2**42,
    2**53,
    2**62,
    -(2**62),
    2**63 - 1,
    10**30,
)
VALUES = (
    *EDGES,
    0.5,
    1e-300,
    1e18,
    1e308,
    "",
    "x" * 64,
    "\0",
    "\ud800",
    "é",
    None,
    True,
    [],
    {},
    [[]],
)
WORDS = (
    *map(str, EDGES), "", "nan", "inf", "-inf", "1e999", "1e-320", "0.5", "-0", "9" * 5000, "²",
    "٣", "1_0", "0x1F", "x" * 300, "é", "\0", "\n", "\r", "\t", "\u2028", "\ufeff",
    *"\"'\\,;:#=$%&[{*/",
    "${", "$(", "..", "%00", "%ff", "&a", "*a", "<<", "!!binary", "!!set", "!!timestamp", "--",
)  # fmt: skip


def chances(count):
    """A generator for each try. The last seed printed is the one that failed."""
    for seed in range(count * int(os.environ.get("COHERER_FUZZ", "1"))):
        print("seed", seed)
        yield random.Random(seed)


def damage_bytes(data, chance, within=None):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, kind = chance.randrange(min(within or len(data), len(data)) + 1), chance.random()
        if kind < 0.4:
            data[at : at + 1] = chance.randbytes(1)
        elif kind < 0.8:
            width = chance.choice((2, 4, 8))
            data[at : at + width] = (chance.choice(EDGES) % 256**width).to_bytes(width, "little")
        elif kind < 0.9:
            data[at : at + chance.randrange(9)] = chance.randbytes(chance.randrange(9))
        else:
            del data[at:]
    return bytes(data)


def damage_text(text, chance):
    """Replace, repeat or drop a few of its words and signs."""
    parts = re.findall(r"[\w.]+|\W", text) or [""]
    for _ in range(chance.randint(1, 3)):
        words = [n for n, part in enumerate(parts) if part[:1].isalnum()]
        at = chance.choice(words if words and chance.random() < 0.7 else range(len(parts)))
        other = chance.choice(WORDS if chance.random() < 0.7 else parts)
        parts[at] = chance.choice([other, other, other, parts[at] + other, other + parts[at]])
    return "".join(parts)


def _places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])


def damage_json(tree, chance):
    tree = copy.deepcopy(tree)
    for _ in range(chance.randint(1, 2)):
        if places := list(_places(tree)):
            parent, key = chance.choice(places)
            if chance.random() < 0.1:
                del parent[key]
            else:
                numeric = isinstance(parent[key], int | float) and chance.random() < 0.7
                parent[key] = copy.deepcopy(chance.choice(EDGES if numeric else VALUES))
    return tree


def damage_records(records, chance):
    """Set a field of one record, or of all, to a value at an edge."""
    records = records.copy()
    column = records[chance.choice(records.dtype.names)]
    which = slice(None) if chance.random() < 0.3 else chance.randrange(len(records))
    if column.dtype.kind == "f":
        column[which] = chance.choice((0, 1e-40, 0.999, 999, -999, 9e11, np.nan, np.inf))
    else:
        column[which] = np.uint64(chance.choice(EDGES) % 2**64).astype(column.dtype)
    return records
