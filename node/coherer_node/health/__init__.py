"""A node's reports on its own health: warnings, the status text and the doctor's checks."""
