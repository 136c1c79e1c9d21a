"""`coherer loadtest`, which finds a node's capacity and compares the policies beyond it.

A load is a multiple of real time. `running` directs the test, and is the place to start reading.
"""
