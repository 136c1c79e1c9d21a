"""The uplink: the messages that a node and central exchange."""
