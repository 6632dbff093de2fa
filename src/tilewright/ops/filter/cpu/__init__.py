"""The filters on a CPU."""
