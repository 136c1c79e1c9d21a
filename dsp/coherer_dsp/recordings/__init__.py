"""Read recordings in any container as a plain stream of I and Q, and record live streams."""
