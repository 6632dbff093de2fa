"""Builds and sweeps on Dask distributed."""
