"""Live radios. Each radio is opened, read and reopened on a thread of its own."""
