"""Layers computed from other layers or from point clouds."""
