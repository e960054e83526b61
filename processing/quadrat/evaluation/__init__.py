"""Splits, classifiers, fast prediction and feature selection."""
