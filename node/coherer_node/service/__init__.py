"""Set a node up as a systemd service, for `coherer install-service`."""
