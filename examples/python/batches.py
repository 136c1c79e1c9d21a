"""Count each aircraft's messages in a recording of any length, in constant memory.

Usage: python batches.py sky.cu8
"""

import sys
from collections import Counter

import coherer


def show(samples: int, total: int | None) -> None:
    print(f"{samples / (total or samples):.0%}", end="\r", file=sys.stderr)


counts: Counter[str] = Counter()
try:
    for batch in coherer.decode(sys.argv[1], rate_hz=2.4e6, progress=show).batches():
        counts.update(batch["address"])
except coherer.InputError as error:
    sys.exit(str(error))
print(f"{counts.total()} messages, and the most from", counts.most_common(3))
