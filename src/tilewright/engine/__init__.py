"""Building, verifying, timing and tuning instances. Nothing here names an op."""
