"""The native warm path: a C++ module that runs compiled chains on tensors. It names no op."""
