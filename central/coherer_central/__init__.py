"""The central server: it takes nodes' records, and shows operators what was lost."""
