"""The outbox: the records that wait for central and for MQTT, and their delivery."""
