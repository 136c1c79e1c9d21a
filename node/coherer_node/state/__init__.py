"""The state folder: what a node keeps across restarts."""
