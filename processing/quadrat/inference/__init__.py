"""Tiled prediction, voting, smoothing and applicability."""
