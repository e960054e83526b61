"""Support for features with an unbounded support radius: stored inputs, and propagation between blocks."""
