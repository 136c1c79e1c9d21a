"""The central server, which stores the nodes' records and shows operators what was lost."""
