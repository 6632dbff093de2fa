"""Transposes on the GPU."""
