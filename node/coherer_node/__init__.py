"""The node's program: its commands, settings, processes, state and outputs."""
