"""Simulators, the demo and benchmarks."""
