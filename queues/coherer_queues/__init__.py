"""Frames held and accounted for. Nothing here knows a radio protocol or opens a socket."""
