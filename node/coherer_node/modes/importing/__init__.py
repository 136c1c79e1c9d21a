"""Convert readsb's or dump1090's file in /etc/default to coherer's settings."""
