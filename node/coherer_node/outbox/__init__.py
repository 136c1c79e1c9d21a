"""What a node owes to central and to MQTT, and how it gets there."""
