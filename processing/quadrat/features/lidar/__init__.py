"""Terrain, surface and canopy models, and per-cell metrics, from LAS and LAZ files."""
