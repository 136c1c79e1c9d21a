"""AIS in the node: its declaration, feed formats and map."""
