"""Pooling on the GPU: one module of instances and one of kernels for each variant."""
