"""Clips: the samples around an emergency, an overload or a request, saved as SigMF archives.

    DSP stage ──► ring ──► archive ──► folder ──► outbox/clip_sender.py ──► central
                             ▲  ▲
    decoder stage ─► reasons ┘  └ fates

The DSP stage only copies each block into the ring. `keeper.py` does the rest, on a thread of the
decoder stage.
"""
