"""Raise and resolve alerts from the nodes' history and status, and deliver each change."""
