"""Arrays, devices, compiling, launching and timing. Nothing here names an op."""
