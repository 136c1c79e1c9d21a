"""A Mode S station as users run it: an RTL-SDR's samples in, a Beast feed and a map's files out.

The live benchmark runs these command lines.
"""

RATE_HZ = 2_400_000
OUTPUTS = "a Beast client and the map"
NODE_FLAGS = "--beast-port", "{port}", "--map", "{map}"

_PEER_OUTPUT_FLAGS = (
    "--net", "--net-bind-address", "127.0.0.1", "--net-bo-port", "{port}", "--write-json", "{map}",
    "--quiet",
)  # fmt: skip
_OTHER_PORTS_OFF = (
    "--net-ri-port", "0", "--net-ro-port", "0", "--net-sbs-port", "0", "--net-bi-port", "0",
)  # fmt: skip
PEERS = {
    "dump1090-mutability": ("--ifile", "-", "--fix", *_PEER_OUTPUT_FLAGS, *_OTHER_PORTS_OFF),
    "readsb": ("--device-type", "ifile", "--ifile", "-", *_PEER_OUTPUT_FLAGS),
}


def count_messages(feed: bytes) -> int:
    """Count the short and long Mode S messages that start in a piece of a Beast feed."""
    unescaped = feed.replace(b"\x1a\x1a", b".")
    return unescaped.count(b"\x1a2") + unescaped.count(b"\x1a3")
