"""Arrays of Mode S messages, as the decoder gives them."""

import numpy as np

from coherer_decoder.modes.decoder import MESSAGE
from tests.support.aircraft import ADDRESS


def heard(*payloads, at_s=0.0, clock=0, target=ADDRESS):
    """Each of the other arguments is one value for all, or one for each."""
    messages = np.zeros(len(payloads), MESSAGE)
    messages["payload"] = [list(payload.ljust(14, b"\0")) for payload in payloads]
    messages["length"] = [len(payload) for payload in payloads]
    messages["captured_ns"] = np.rint(np.multiply(at_s, 1e9))
    messages["clock"], messages["target"], messages["level"] = clock, target, 0.2
    return messages
