"""Simulated satellites."""
