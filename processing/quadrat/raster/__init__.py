"""Layers, windows, blocks, kernels, COG writing and the xarray adapter."""
