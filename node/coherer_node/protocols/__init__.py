"""The types with which a protocol is declared, and the registry of installed protocols."""
