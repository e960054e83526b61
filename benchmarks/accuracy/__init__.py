"""Accuracy on real and generated sites, beside a plain random forest."""
