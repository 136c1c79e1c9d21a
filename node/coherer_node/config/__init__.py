"""Declare and read the settings, and turn them into a plan for each stream."""
