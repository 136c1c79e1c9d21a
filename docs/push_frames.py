"""Send Mode S messages to a node's decoder stage as frames, without importing coherer.

Usage: python push_frames.py tcp://127.0.0.1:5590 HEX...

reference/formats.md describes the batch and the link.
"""

import json
import secrets
import struct
import sys
import time

import zmq

BATCH_VERSION = 2
FRAME = struct.Struct("<3q4f7I5If4B")
CERTAIN = 40  # a soft bit with odds of e^10
CLASS_OTHER = 3
HELLO_INTERVAL_MS = 250

address, *messages = sys.argv[1:]
run, link = secrets.token_hex(8), zmq.Context().socket(zmq.DEALER)
link.connect(address)


def batch(number, message):
    """Return a batch of one frame, which has the message's soft bits and no samples."""
    bits = f"{int(message.ljust(28, '0'), 16):0112b}"
    soft = struct.pack("112b", *(CERTAIN if bit == "1" else -CERTAIN for bit in bits))
    frame = FRAME.pack(
        number, 2400 * number, time.time_ns(),  # seq, sample, captured_ns
        0.0, 20.0, 0.1, 1.0,  # fraction, snr_db, level, chance
        *[0] * 7,  # target, error_masks
        0, 0, 0, len(soft), 0,  # soft_at, span_at, span_count, soft_count, span_lead
        0.0,  # offset_hz
        CLASS_OTHER, 0, 0, 0,  # frame_class, flags, channel, mission
    )  # fmt: skip
    signal = {"protocol": "modes", "sample_format": 0, "rate_hz": 2.4e6}
    counts = {"number": number, "first_seq": number, "produced": number + 1}
    header = json.dumps({"signal": signal, "run": run, **counts}).encode()
    prefix = struct.pack("<4s5I", b"COHB", BATCH_VERSION, len(header), 1, len(soft), 0)
    return prefix + header + frame + soft


accepted = 0
while accepted < len(messages):
    if not link.poll(HELLO_INTERVAL_MS):
        link.send_json({"type": "hello-1", "run": run, "oldest": accepted})
        continue
    grant = link.recv_json()
    accepted = grant["next"]
    if accepted < min(grant["limit"], len(messages)):
        link.send(batch(accepted, messages[accepted]))
