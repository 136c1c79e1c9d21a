"""Decode any number of recordings into a folder, on all cores, and go on after a stop."""
