"""The frame queue, the link's flow control and the ledger that accounts for every frame.

No code in this package knows a radio protocol or opens a socket.
"""
