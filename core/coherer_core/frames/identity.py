"""IDENTIFIES marks a frame that seems to hold its target's callsign.

The mark takes the place of the frame's last error mask. Addresses have fewer than 32 bits, so a
reader that takes the mark for a mask matches no target with it.
"""

IDENTIFIES = 1 << 31
