"""Verifying, measuring and benchmarking. Nothing here names an op."""
