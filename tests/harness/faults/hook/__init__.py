"""The folder that a machine has on its PYTHONPATH."""
