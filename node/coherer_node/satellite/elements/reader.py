"""The process that reads a file of elements for a running node.

It takes an `OrbitFile` as JSON. It prints the sets and the warnings, or else the error's text.
"""

import os
import sys

import msgspec

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import OrbitFile
from coherer_node.satellite.catalogue import read_orbits

NICENESS = 3  # More would leave a busy node's stages more CPU, and make the reading much slower.


def main() -> None:
    os.nice(NICENESS)
    file = msgspec.json.decode(sys.stdin.buffer.read(), type=OrbitFile)
    try:
        answer = msgspec.json.encode(read_orbits(file.path, file.wanted))
    except InputError as error:
        answer = msgspec.json.encode(str(error))
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
