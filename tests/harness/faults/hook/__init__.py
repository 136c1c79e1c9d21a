"""The folder that each `Machine` adds to its PYTHONPATH."""
