"""The node's HTTP server, with its page and its metrics."""
