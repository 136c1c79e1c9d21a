"""The present state of the fleet: its nodes, their tokens, their status and their commands."""
