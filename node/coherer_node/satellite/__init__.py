"""Satellites in the node: their declaration, feed formats, downlink lists and orbits."""
