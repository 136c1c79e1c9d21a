"""Run other AIS decoders for comparison, and score any decoder's sentences."""

from coherer_bench.sim.counting import count
from coherer_core.frames.signal import Signal
from coherer_node.protocols.truth import Score, Truth

OUTPUT = "nmea"
MODELS = {"AIS-catcher": (), "AIS-catcher -m 11": ("-m", "11")}  # its default and best models


def peers(signal: Signal) -> dict[str, list[str]]:
    """Return each peer's command. `-X off` keeps simulated ships out of its community feed."""
    samples = "-r", signal.sample_format.name, ".", "-s", f"{signal.rate_hz:.0f}"
    return {name: ["AIS-catcher", "-X", "off", *samples, "-n", *m] for name, m in MODELS.items()}


def unarmour(text: str) -> bytes:
    """Return the complete bytes of a sentence's payload."""
    bits = "".join(f"{ord(c) - (48 if c < '`' else 56):06b}" for c in text)
    return bytes(int(bits[at : at + 8], 2) for at in range(0, len(bits) - 7, 8))


def read_message(words: list[str]) -> bytes:
    """Parse a true message, which is either hex, or a channel and a sentence's payload."""
    return unarmour(words[1]) if len(words) == 2 else bytes.fromhex(*words)


def read_output(text: str) -> list[bytes]:
    """Return the messages in a decoder's sentences, with their parts joined."""
    messages, payload = [], ""
    for line in text.splitlines():
        if "!AIVDM" in line:
            _, parts, part, _, _, piece, _ = line[line.index("!AIVDM") :].split(",")
            payload = piece if part == "1" else payload + piece
            if part == parts:
                messages.append(unarmour(payload))
    return messages


def score(truth: list[Truth], output: str) -> Score:
    """Score the output. Sentences have no time, so a message counts as often as it was sent."""
    return count(truth, read_output(output))
