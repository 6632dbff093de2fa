"""Calls that PyTorch must see, because they need a gradient or are being traced. It names no op."""
