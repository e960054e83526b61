"""Accuracy assessment: drawing a probability sample of a map, reading its labels, and estimating accuracy and area."""
