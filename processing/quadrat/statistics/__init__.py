"""Confidence intervals, hypothesis tests, analysis of variance and area estimates, on arrays."""
