"""Transposes on the CPU."""
