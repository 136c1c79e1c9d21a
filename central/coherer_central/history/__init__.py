"""Queries over a range of capture time. `account` sums the buckets, and the rest build on it."""
