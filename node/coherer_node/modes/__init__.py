"""Mode S in the node: its declaration, feed formats, map and imported settings."""
