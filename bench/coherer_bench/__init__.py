"""The tools with which users measure a node: simulators, demo, load test and benchmarks."""
