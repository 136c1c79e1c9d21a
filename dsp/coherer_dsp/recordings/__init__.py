"""Recordings in every container, each read as a plain stream of I and Q."""
