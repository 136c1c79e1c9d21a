"""Decode satellites' frames into messages.

    samples ─ demodulator ─► symbols ─ deframer ─► packets ─ decoder ─► messages

A *packet* is the data that a satellite sends between a sync word or flag and its check. Stations
call that a frame, but in coherer a frame is a burst in the queue. One frame may hold many packets.
A *span* is a frame's samples.
"""
