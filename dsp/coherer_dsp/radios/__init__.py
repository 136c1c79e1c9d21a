"""Live radios. Each is opened, drained and reopened on a thread of its own."""
