"""Push Mode S messages to a decoder as frames: push_frames.py tcp://127.0.0.1:5590 HEX..."""

import json
import secrets
import struct
import sys
import time

import zmq

FRAME = struct.Struct("<3q4f7I3I2H4B")
SURE = 40  # a soft bit, at odds of e^10

address, *messages = sys.argv[1:]
run, link = secrets.token_hex(8), zmq.Context().socket(zmq.DEALER)
link.connect(address)


def batch(number, message):
    """One frame, with soft bits and no samples."""
    bits = f"{int(message.ljust(28, '0'), 16):0112b}"
    soft = struct.pack("112b", *(SURE if bit == "1" else -SURE for bit in bits))
    place = number, 2400 * number, time.time_ns(), 0.0  # seq, sample, captured_ns, fraction
    rating = 20.0, 0.1, 1.0  # snr_db, level, chance
    frame = FRAME.pack(*place, *rating, *[0] * 7, 0, 0, 0, len(soft), 0, 3, 0, 0, 0)
    signal = {"protocol": "modes", "sample_format": 0, "rate_hz": 2.4e6}
    counts = {"number": number, "first_seq": number, "produced": number + 1}
    header = json.dumps({"signal": signal, "run": run, **counts}).encode()
    return struct.pack("<4s5I", b"COHB", 1, len(header), 1, len(soft), 0) + header + frame + soft


taken = 0
while taken < len(messages):
    if not link.poll(250):
        link.send_json({"type": "hello-1", "run": run, "oldest": taken})
        continue
    grant = link.recv_json()
    taken = grant["next"]
    if taken < min(grant["limit"], len(messages)):
        link.send(batch(taken, messages[taken]))
