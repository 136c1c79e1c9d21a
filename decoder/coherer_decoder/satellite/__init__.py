"""Decode satellites' frames into messages.

    samples ─ demodulator ─► symbols ─ deframer ─► packets ─ decoder ─► messages

A *packet* is what the satellite sent between a sync word or flag and its check: the field calls it
a frame, which here is the word for a burst in the queue. One frame may hold many packets.
"""
