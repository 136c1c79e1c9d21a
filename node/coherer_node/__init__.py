"""Wiring: the command line, settings, processes, the link between stages, and outputs."""
