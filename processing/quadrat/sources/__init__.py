"""Imagery and point clouds from STAC catalogues and files."""
