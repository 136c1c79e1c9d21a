"""A live node: the two stages as supervised processes."""
