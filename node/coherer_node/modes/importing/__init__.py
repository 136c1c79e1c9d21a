"""Turn the file in /etc/default of readsb or a dump1090 into our settings."""
